"""What an agent and its LLM say to each other, free of any provider's types."""

from __future__ import annotations

import json
import re
import secrets
import string
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import takewhile
from operator import eq
from typing import Any, Literal, NamedTuple

import orjson

from jevharness.runtime.lru_cache import LRUCache
from jevharness.runtime.pacing import paced

Json = dict[str, Any]
CallKey = tuple[str, str]

OPENING = 8
"""Long histories are told apart by this many messages."""
STUB = "[This result is no longer shown.]"
DERIVED_ID = "J0"
"""How a local id that is not random begins."""

_histories: LRUCache[tuple[tuple[Message, ...], list[str]]] = LRUCache(64)
_spell = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode
_ALPHABET = string.ascii_letters + string.digits
# Frameworks add or drop these without changing what a tool accepts from us.
_COSMETIC = frozenset({"title", "additionalProperties", "$schema"})
_FAILURE = re.compile(
    r"""^\W*(?:an?\s)?(?:\w*error|\w*exception|traceback|fail(?:ed|ure)|invalid|denied|unauthori[sz]ed|forbidden)\b
        (?!s?["']?\s*:\s*(?:null|None|false|False|0\b|""|''|\[\]|\{\}))
      | ^[^\n{\[]{0,80}\b(?:not\sfound|no\ssuch|does\snot\sexist|denied|failed)\b
      | ^\s*\{[^{\[]*?["'](?:
            error["']\s*:\s*(?:["'][^"']|\{\s*["']|true)
          | (?:ok|success|found|valid|verified|authenticated|authori[sz]ed)["']\s*:\s*false
          | status["']\s*:\s*["'](?:error|denied|not.found|unauthori[sz]ed|forbidden))""",
    re.IGNORECASE | re.VERBOSE,
)


def digest(*parts: str) -> str:
    """A short fingerprint that is the same in every process."""
    return blake2b("\0".join(parts).encode(errors="surrogatepass"), digest_size=12).hexdigest()


def _check_characters(stem: str) -> str:
    code = zlib.crc32(stem.encode(errors="replace"))
    return _ALPHABET[code % 62] + _ALPHABET[code // 62 % 62]


def new_local_id() -> str:
    """Nine alphanumerics, which every provider accepts: a mark, six random characters and two that check them."""
    while (drawn := _local_id("J", secrets.randbits(64))).startswith(DERIVED_ID):
        pass
    return drawn


def derived_local_id(name: str, arguments: str) -> str:
    """For a format whose callers do not send ids back. It is the same for the same call in any conversation."""
    return _local_id(DERIVED_ID, int(digest(name, arguments), 16))


def _local_id(mark: str, number: int) -> str:
    stem = mark + "".join(_ALPHABET[number // 62**place % 62] for place in range(7 - len(mark)))
    return stem + _check_characters(stem)


def is_local_id(call_id: str) -> bool:
    """Whether jevharness, rather than an LLM, made the tool call with this id."""
    return len(call_id) == 9 and call_id[0] == "J" and call_id[7:] == _check_characters(call_id[:7])


def canonical(arguments: object) -> str:
    """One spelling for equal arguments, given as JSON text or parsed. Text that is not JSON stays as it is."""
    if isinstance(arguments, str):
        return _respell(arguments) if len(arguments) < 1000 else _respell.__wrapped__(arguments)
    if arguments is None:
        return "{}"
    try:
        # Every request repeats the calls before it, and this finds them in the cache ten times as fast.
        return canonical(orjson.dumps(arguments).decode())
    except TypeError:
        return _spell(arguments)


@lru_cache(maxsize=8192)
def _respell(text: str) -> str:
    try:
        return _spell(json.loads(text or "{}"))
    except (ValueError, RecursionError):
        return text


class Call(NamedTuple):
    id: str
    name: str
    arguments: str
    """Spelled by `canonical`."""

    @property
    def key(self) -> CallKey:
        return self.name, self.arguments

    @property
    def parsed(self) -> Json:
        try:
            arguments = json.loads(self.arguments)
        except (ValueError, RecursionError):
            return {}
        return arguments if isinstance(arguments, dict) else {}


class Message(NamedTuple):
    role: Literal["user", "assistant", "tool", "system"]
    """The role "system" marks a note: a system or developer message that came after the conversation had begun."""
    text: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """The call that a tool result answers."""
    flagged: bool = False
    """The caller marked this tool result as an error."""
    unread: int = 0
    """A checksum of what the text leaves out: images, files, the speaker's name and Gemini's signature."""

    @property
    def failed(self) -> bool:
        return self.flagged or _reads_as_failure(self.text[:300])

    @property
    def empty(self) -> bool:
        return len(self.text) < 10 and self.text.strip().lower() in ("", "[]", "{}", '""', "null", "none", "false")

    @property
    def local(self) -> bool:
        return any(is_local_id(call.id) for call in self.calls)

    @property
    def size(self) -> int:
        """About how many characters the message takes in a prompt."""
        size = 30 + len(self.text)
        for call in self.calls:
            size += 70 + len(call.name) + len(call.arguments)
        return size


@lru_cache(maxsize=4096)
def _reads_as_failure(opening: str) -> bool:
    return _FAILURE.search(opening) is not None


class Tool(NamedTuple):
    name: str
    description: str
    parameters: Json
    read_only_hint: bool | None = None


def _essence(schema: Any, names: bool = False) -> Any:
    if isinstance(schema, dict):
        return {
            key: _essence(value, not names and key == "properties")
            for key, value in schema.items()
            if names or (key not in _COSMETIC and value not in ({}, []))
        }
    return [_essence(item) for item in schema] if isinstance(schema, list) else schema


class Toolset(Mapping[str, Tool]):
    """The function tools of a request, by name."""

    def __init__(self, tools: Iterable[Tool] = (), inferred: bool = False, unlogged: int | None = None) -> None:
        self._tools: dict[str, Tool] = {}
        self.ambiguous: set[str] = set()
        """Names that several different tools have."""
        for tool in tools:
            if self._tools.get(tool.name, tool) != tool:
                self.ambiguous.add(tool.name)
            self._tools[tool.name] = tool
        self.inferred = inferred
        """Worked out from calls, because the logs held no schemas."""
        self.unlogged = unlogged
        """By the logs' token counts, the size of the definitions and the prompt that they leave out."""

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    @cached_property
    def digest(self) -> str:
        """Equal for the same tools in any order and any provider's shape."""
        members = []
        for name in paced(sorted(self._tools)):
            tool = self._tools[name]
            essence = tool.description.split(), _essence({"type": "object"} | tool.parameters)
            members.append(orjson.dumps({name: essence}, option=orjson.OPT_SORT_KEYS)[1:-1].decode())
        return digest(f"{{{','.join(members)}}}")

    @cached_property
    def size(self) -> int:
        return sum(self.sizes.values()) + (self.unlogged or 0)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """About how many characters each tool takes in a prompt."""
        return {tool.name: 70 + len(json.dumps(tool[:3])) for tool in paced(self.values())}


@dataclass(frozen=True)
class Conversation:
    """One request to an LLM."""

    messages: tuple[Message, ...]
    system: str = ""
    """The opening prompt. Later system messages are notes in `messages`."""
    tools: Toolset = field(default_factory=Toolset)
    llm: str = ""
    output: str = ""
    """Fingerprint of the structured output that the request asks for; empty for free text."""
    choices: frozenset[str] | None = None
    """The tools that the request lets the reply call; None for all."""
    parallel: bool = True
    must_call: bool = False
    caveats: frozenset[str] = frozenset()
    """The fields and items that are not known to be harmless, and the provider rules that apply, by name."""
    agent: str = ""
    """The name that the user gave the agent, if any."""

    @cached_property
    def notes(self) -> tuple[Message, ...]:
        return tuple(message for message in self.messages if message.role == "system")

    @cached_property
    def last(self) -> int:
        """The position of the last message that is not a note, or -1."""
        index = len(self.messages) - 1
        while index >= 0 and self.messages[index].role == "system":
            index -= 1
        return index

    @cached_property
    def calls(self) -> tuple[Call, ...]:
        return tuple(call for message in self.messages for call in message.calls)

    @cached_property
    def answers(self) -> dict[int, Call]:
        """The call that each tool result answers, by the result's position. Some providers reuse ids."""
        asked: dict[str, Call] = {}
        answers = {}
        for index, message in enumerate(self.messages):
            for call in message.calls:
                asked[call.id] = call
            if message.role == "tool" and message.call_id in asked:
                answers[index] = asked[message.call_id]
        return answers

    @cached_property
    def size(self) -> int:
        """About how many characters the prompt takes."""
        return len(self.system) + self.tools.size + sum(message.size for message in self.messages)

    @cached_property
    def has_local_steps(self) -> bool:
        return any(is_local_id(call.id) for call in self.calls)

    def with_messages(self, messages: Iterable[Message]) -> Conversation:
        """Another state of the same agent, free of this request's constraints."""
        return Conversation(
            tuple(messages), self.system, self.tools, self.llm, self.output, caveats=self.caveats, agent=self.agent
        )

    def before(self, step: int) -> Conversation:
        """The state in which the agent wrote this message."""
        return self.with_messages(self.messages[:step])


def history_digests(messages: Iterable[Message], parent: str = "") -> Iterator[str]:
    """A fingerprint of the whole history at each message, call ids included."""
    history = tuple(messages)
    digests = []
    for chained in _chained(history[:OPENING], parent):
        digests.append(chained)
        yield chained
    if len(history) > OPENING:
        # Each request repeats the one before, and comparing a message is far cheaper than hashing it.
        earlier, known = _histories.get(opening := digests[-1]) or ((), [])
        digests += known[OPENING : sum(takewhile(bool, map(eq, earlier, history)))]
        digests += _chained(history[len(digests) :], digests[-1])
        _histories.put(opening, (history, digests))
        yield from digests[OPENING:]


def dialogue_digests(messages: Sequence[Message], parent: str = "") -> Iterator[str]:
    """Like `history_digests`, but a note changes nothing: many agents drop or move theirs in the next request."""
    digests = history_digests((message for message in messages if message.role != "system"), parent)
    for message in messages:
        if message.role != "system":
            parent = next(digests)
        yield parent


def _chained(messages: Iterable[Message], parent: str) -> Iterator[str]:
    for message in messages:
        if message.calls:
            # Frameworks drop or trim the text beside tool calls when they send it back.
            parent = digest(parent, *(part for call in message.calls for part in call))
        else:
            parent = digest(parent, message.role, message.call_id, message.text.strip())
        yield parent


class TokenUsage(NamedTuple):
    prompt: int = 0
    cached: int = 0
    completion: int = 0


class Reply(NamedTuple):
    message: Message
    usage: TokenUsage = TokenUsage()
    id: str = ""
    """What a later request can name to continue from this reply, in formats that allow it."""


class View(NamedTuple):
    """What a request with a trimmed history kept of its conversation. Notes are not counted."""

    has_opening: bool
    messages: int
    """So many of the last messages."""
    results: int
    """So many of the last results were sent whole."""

    def followed_by(self, messages: Sequence[Message]) -> View:
        results = sum(message.role == "tool" for message in messages)
        return View(self.has_opening, self.messages + len(messages), self.results + results)

    def of(self, history: Sequence[Message]) -> list[Message]:
        """This history, trimmed in the same way."""
        kept = []
        messages = 0
        results = 0
        for message in reversed(history):
            messages += message.role != "system"
            if messages > self.messages:
                break
            results += message.role == "tool"
            is_cut = message.role == "tool" and results > self.results
            kept.append(message._replace(text=STUB) if is_cut else message)
        if self.has_opening and len(kept) < len(history):
            kept.append(history[0])
        return kept[::-1]


class BilledCall(NamedTuple):
    """What the logs say about the LLM call that wrote one message."""

    step: int
    usage: TokenUsage
    at: float | None = None
    seconds: float | None = None


class Compaction(NamedTuple):
    """A summary, given as the user's message, took the place of the history."""

    turn: int
    """So many of the user's messages came before it. Unlike a position, that holds when lookups are moved."""
    kept: int
    """The size of the messages that stayed."""


@dataclass(frozen=True)
class Episode:
    """A conversation from start to end."""

    conversation: Conversation
    id: str = ""
    task_id: str = ""
    success: bool | None = None
    start: int = 0
    """Messages before this one came from elsewhere, such as an agent that handed over."""
    assisted: bool = False
    """jevharness changed a step in a way that its call ids do not show."""
    views: Mapping[int, View] = field(default_factory=dict, hash=False)
    """For each step whose request had a trimmed history."""
    untraced: bool = False
    """It is the later part of a conversation, and it cannot be told of which."""
    billed: tuple[BilledCall, ...] = field(default=(), compare=False)
    compactions: tuple[Compaction, ...] = ()

    @cached_property
    def task(self) -> str:
        """Episodes of one task are not independent. Without an id, the same words from the user are the same task."""
        said = (message.text for message in self.conversation.messages if message.role == "user")
        return self.task_id or digest(*said, *(call.arguments for call in self.conversation.calls[:1]))

    @cached_property
    def steps(self) -> tuple[int, ...]:
        """Where the agent spoke. A greeting before the user's first message is scripted, not an LLM call."""
        messages = self.conversation.messages
        start = next((i for i, message in enumerate(messages) if message.role == "user" or message.calls), 0)
        return tuple(i for i in range(max(start, self.start), len(messages)) if messages[i].role == "assistant")

    def view_after(self, history: Sequence[Message]) -> View | None:
        """How the request that follows so many replies was trimmed. In replay the replies are other ones."""
        if not self.views or not self.steps:
            return None
        replies = sum(message.role == "assistant" for message in history[self.steps[0] :])
        return self.views.get(self.steps[min(replies, len(self.steps) - 1)])

    @property
    def has_local_steps(self) -> bool:
        """Those of an agent that handed over do not count."""
        return self.assisted or any(message.local for message in self.conversation.messages[self.start :])


def folds_of(tasks: Iterable[str], parts: int) -> dict[str, int]:
    """Evenly, and in an order that does not depend on that of the logs."""
    return {task: number % parts for number, task in enumerate(sorted(set(tasks), key=digest))}
