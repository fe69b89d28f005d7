"""Sends a state to the LLM through the stages that serving uses, and keeps what came of it for a later run."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from jevharness.bench.isolation import without_overrides
from jevharness.bench.llm import RealLLM, Rejected
from jevharness.bench.verify.cases import State
from jevharness.config import Config
from jevharness.conversation import CallKey, Conversation, Episode, Json, Message, digest, folds_of, new_local_id
from jevharness.errors import JevharnessError
from jevharness.formats.chat import CHAT
from jevharness.harness import Harness
from jevharness.importers.native import render_episode
from jevharness.learning.list_audit import FOLDS
from jevharness.learning.lists import learn_lists
from jevharness.learning.served import Serving
from jevharness.learning.usage import learn_usage, narrowable
from jevharness.model.stored import Model
from jevharness.storage import Home


class Answer(BaseModel):
    """It holds nothing of the conversation."""

    key: str
    rejected: bool = False
    differs: bool = False
    repeats: bool = False
    writes_differ: bool = False
    calls: int
    tokens: int
    seconds: float
    dollars: float


class Answers:
    """One line of a file for each, so that none is paid for twice."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.by_key: dict[str, Answer] = {}
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        # An interruption can leave half a line.
        if lines and not lines[-1].endswith(b"\n") and lines[-1].startswith(b'{"key":'[: len(lines[-1])]):
            lines.pop()
        try:
            self.by_key = {answer.key: answer for answer in map(Answer.model_validate_json, lines)}
        except ValidationError:
            raise JevharnessError(f"{path} does not hold answers from --verify. Name another with --answers.") from None
        self._size = sum(map(len, lines))

    def add(self, answer: Answer) -> None:
        line = f"{answer.model_dump_json()}\n".encode()
        with self._path.open("ab") as file:
            file.truncate(self._size)
            file.write(line)
        self._size += len(line)
        self.by_key[answer.key] = answer


def key_of(state: State, llm: RealLLM, narrowing: str) -> str:
    return digest(state.fingerprint, llm.name, llm.destination, narrowing)


def ask(state: State, key: str, llm: RealLLM, harness: Harness, reads: Collection[str]) -> Answer:
    """Searches for a tool that narrowing left out are answered, as they are in life. No other call is."""
    calls = llm.calls
    tokens = llm.tokens
    spent = llm.spent
    started = time.perf_counter()
    try:
        reply = harness.complete(_request(state.conversation, llm), llm, "chat", llm.destination)
        found = _judged(CHAT.parse_reply(reply).message, state, reads)
    except Rejected:
        found = {"rejected": True}
    return Answer(
        key=key,
        calls=llm.calls - calls,
        tokens=llm.tokens - tokens,
        seconds=time.perf_counter() - started,
        dollars=llm.spent - spent,
        **found,
    )


def _request(conversation: Conversation, llm: RealLLM) -> Json:
    request: Json = {"model": llm.name}
    # Logs lose the signatures that some providers demand of their own calls. Ours get a placeholder.
    if CHAT.demands(request, llm.destination).repair:
        conversation = conversation.with_messages(_as_local(conversation.messages))
    rendered = render_episode(Episode(conversation))
    messages = [{key: value for key, value in sent.items() if key != "is_error"} for sent in rendered["messages"]]
    tools = [CHAT.define(tool) for tool in conversation.tools.values()]
    return request | {"messages": messages} | ({"tools": tools} if tools else {})


def _as_local(messages: Sequence[Message]) -> Iterator[Message]:
    ids: dict[str, str] = {}
    for message in messages:
        ids |= {call.id: new_local_id() for call in message.calls}
        calls = tuple(call._replace(id=ids[call.id]) for call in message.calls)
        yield message._replace(calls=calls, call_id=ids.get(message.call_id, message.call_id))


def _judged(reply: Message, state: State, reads: Collection[str]) -> dict[str, bool]:
    made = {call.key for call in reply.calls}
    expected = {call.key for call in state.expected.calls}

    def writes(keys: set[CallKey]) -> set[CallKey]:
        return {key for key in keys if key[0] not in reads}

    return {
        "differs": made != expected,
        "repeats": bool((made - expected) & _known_lookups(state.conversation, reads)),
        "writes_differ": writes(made) != writes(expected),
    }


def _known_lookups(conversation: Conversation, reads: Collection[str]) -> set[CallKey]:
    """Those since the last write, which may have outdated the others."""
    known: set[CallKey] = set()
    for call in conversation.calls:
        if call.name in reads:
            known.add(call.key)
        else:
            known.clear()
    return known


class Harnesses:
    """In a temporary home each. None has a decider, so every request reaches the LLM."""

    def __init__(self, folder: Path, episodes: Sequence[Episode], serving: Serving, config: Config) -> None:
        self._folder = folder
        self._episodes = episodes
        self._serving = serving
        self._config = config
        self._fold_of = folds_of((episode.task for episode in episodes), FOLDS)
        self._opened: dict[int | None, Harness] = {None: Harness(folder / "plain", {})}

    @property
    def plain(self) -> Harness:
        return self._opened[None]

    def narrowing(self, task: str) -> Harness:
        """With lists that were learned from other tasks."""
        fold = self._fold_of[task]
        if fold not in self._opened:
            settings = self._config.retrieval.model_dump() | {"mode": "narrow"}
            settings["max_tools"] = settings["max_tools"] or "auto"
            home = Home(self._folder / str(fold), {"retrieval": settings})
            home.create()
            others = [episode for episode in self._episodes if self._fold_of[episode.task] != fold]
            usage = learn_usage(narrowable(others, self._config.retrieval), self._config.retrieval, home.vectors)
            home.models.install(Model(agents=[], usage=usage, lists=learn_lists(others, self._config, self._serving)))
            self._opened[fold] = Harness(home.path, {"retrieval": settings})
        return self._opened[fold]

    def flush(self) -> None:
        for harness in self._opened.values():
            harness.flush()


@contextmanager
def temporary_harnesses(episodes: Sequence[Episode], serving: Serving, config: Config) -> Iterator[Harnesses]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, without_overrides():
        harnesses = Harnesses(Path(folder), episodes, serving, config)
        try:
            yield harnesses
        finally:
            harnesses.flush()
