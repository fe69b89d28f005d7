"""The values that a message offers as arguments, each with where it stood."""

from __future__ import annotations

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from jevharness.conversation import Call, CallKey, Conversation
from jevharness.deciders.learned.spellings import LIST_MARK, essence, fields, spell
from jevharness.deciders.learned.terms import MAX_PROSE, term
from jevharness.text.dates import dates_in, relative_dates, today_in
from jevharness.text.documents import parse_document
from jevharness.text.markup import MAX_DEPTH, Repeated
from jevharness.text.words import is_unspaced, spaced

MAX_VALUES = 3000
"""Read from one message."""
MAX_VALUE_LENGTH = 400
MAX_LIST = 50
MIN_PROSE_WORDS = 3
MAX_RESULT = 256_000

USER = "user"
SYSTEM = "system"

_TOKEN = re.compile(r"[#@]?\w+(?:[-.@+/:]+\w+|'(?!s\b)\w+)*|[,.:;!?()\n]")
_CODE = re.compile(r"(?<![\w@.+-])(?:\(?\d{2,4}\)?(?:[ .-]\d{2,4}){2,3}|[A-Za-z]{0,4}-?\d{4,12})(?![\w@-]|\.\d)")
_QUOTED = re.compile(r"""(?<!\w)['"‘“`]([^'"‘’“”`\n]{2,80})['"’”`](?!\w)""")
_ID_LIKE = re.compile(r"[\d@_]")
_DATA_KEY = re.compile(r"\d{3}|[\s@]")
_YEAR = re.compile(r"(20\d\d)-\d\d-\d\d")
_RUN = re.compile(r"(.)\1+")
_OTHER_LETTER = re.compile(r"[^\x00-\x7f]")
_CLASSES = str.maketrans(string.ascii_letters + string.digits, "a" * 26 + "A" * 26 + "9" * 10)


class Mention(NamedTuple):
    value: str
    place: int
    """The word's number in prose, or the record's in a document."""
    cues: tuple[str, ...] = ()
    """The words around it in prose."""
    beside: tuple[str, ...] = ()
    """The names beside it in a document."""


@lru_cache(maxsize=16384)
def shape(value: str) -> str:
    """The kinds of character in a value; with its length for codes, which have no lower case."""
    if value.startswith(LIST_MARK):
        return "list"
    kinds = set(value.translate(_CLASSES))
    if not value.isascii():
        kinds = {kind if kind.isascii() else "A" if kind.isupper() else "a" for kind in kinds}
    return "".join(sorted(kinds)) + ("" if "a" in kinds else str(len(value)))


@lru_cache(maxsize=16384)
def pattern(value: str) -> str:
    """A finer shape: the order of the kinds of character."""
    return (
        "list"
        if value.startswith(LIST_MARK)
        else _RUN.sub(r"\1", _OTHER_LETTER.sub("a", value).translate(_CLASSES))[:12]
    )


def year_in(text: str) -> str:
    return _year_in(text[:8000])


@lru_cache(maxsize=1024)
def _year_in(text: str) -> str:
    found = _YEAR.search(text)
    return found[1] if found else ""


class Reading:
    """One message: its mentions by source. A source is a speaker, or a tool and a path in its result."""

    def __init__(self, text: str, is_users: bool = False) -> None:
        self.text = text
        self.is_users = is_users
        self.mentions: defaultdict[str, list[Mention]] = defaultdict(list)
        self.names: set[str] = set()
        self.facts: list[str] = []
        """Flags, statuses and zeros near the top of a result."""
        self.fields: list[tuple[str, str]] = []
        """Keys near the top of a result, each with the fact that holds if the user named it."""
        self._left = MAX_VALUES
        self._records = 0

    def add_prose(self, source: str, text: str, year: str = "", ids_only: bool = False) -> None:
        text = spaced(text[:MAX_PROSE])
        tokens = ["^", "^", *islice((found[0] for found in _TOKEN.finditer(text)), MAX_VALUES), "$"]
        for i in range(2, len(tokens) - 1):
            token = tokens[i]
            if not token[-1].isalnum() or (ids_only and not _ID_LIKE.search(token)):
                continue
            self._add_span(source, tokens, i, i + 1)
            if token[0].isupper() and not ids_only:
                for end in range(i + 2, min(i + 5, len(tokens))):
                    if not tokens[end - 1][0].isupper():
                        break
                    self._add_span(source, tokens, i, end)
        if source != SYSTEM:
            for found in islice(_QUOTED.finditer(text), 50):
                self.mentions[f"{source}|quoted"].append(Mention(found[1], -9, _lead(text, found.start())))
        if not ids_only:
            for day in dates_in(text, year):
                self.mentions[f"{source}|date"].append(Mention(day.date.isoformat(), -9, _lead(text, day.start)))
            # However a code is punctuated, it is one source, so that the usual spelling teaches the others.
            for found in islice(_CODE.finditer(text), 50):
                code = essence(found[0])
                self.mentions[f"{source}|~{shape(code.upper())}"].append(Mention(code, -9, _lead(text, found.start())))

    def add_relative_dates(self, today: date) -> None:
        text = spaced(self.text)
        for day in relative_dates(text, today):
            following = (f">{_cue(word[:2] if is_unspaced(word) else word)}" for word in text[day.end :].split()[:1])
            cues = (*_lead(text, day.start), *following)
            self.mentions[f"{USER}|{day.kind}"].append(Mention(day.date.isoformat(), -9, cues))

    def _add_span(self, source: str, tokens: list[str], start: int, end: int) -> None:
        value = " ".join(tokens[start:end])
        if len(value) <= MAX_VALUE_LENGTH:
            earlier = _cue(tokens[start - 2])
            before = _cue(tokens[start - 1])
            after = _cue(tokens[end][:2] if is_unspaced(tokens[end]) else tokens[end])
            cues: tuple[str, ...] = (f"<{before}", f"<<{earlier} {before}", f">{after}", f"<>{before} {after}")
            if source == SYSTEM:
                cues = tuple(map(hidden_cue, cues))
            self.mentions[f"{source}|{shape(value)}"].append(Mention(value, start, cues))

    def add_result(self, tool: str) -> None:
        document = parse_document(self.text)
        if isinstance(document, str) and len(spaced(document[:MAX_PROSE]).split(None, 1)) > 1:
            self.add_prose(f"{tool}:text", document, ids_only=not is_relayed(document))
            lines = [line.strip() for line in document[:MAX_PROSE].splitlines() if line.strip()]
            # A heading often shares a line with the first item.
            document = [lines[0].rpartition(": ")[2], *lines[1:]] if lines else []
        elif isinstance(document, dict):
            self.facts = [*islice(_facts(tool, document), 30)]
            self.fields = [*islice(_fields(tool, document), 30)]
        self.add_document(f"{tool}:", document)

    def add_call(self, call: Call) -> None:
        self._records += 1
        for parameter, argument in fields(call.parsed):
            self.add_document(f"{call.name}({parameter})", argument)

    def add_columns(self) -> None:
        """One field of every record, or every id that the user gave, may be passed as a list."""
        for source, mentions in list(self.mentions.items()):
            if len(mentions) > 1 and ("[]." in source or source.endswith("*key") or _is_listable(source)):
                self._add(f"{source}[each]", list(dict.fromkeys(mention.value for mention in mentions)), 0, ())

    def add_document(self, path: str, node: Any, beside: tuple[str, ...] = (), depth: int = 0) -> None:
        if self._left <= 0 or depth > MAX_DEPTH:
            return
        if isinstance(node, dict):
            self._add_object(path, node, beside, depth)
        elif isinstance(node, list):
            self._add(f"{path}[all]", node, 0, ())
            for item in node[: self._left]:
                self.add_document(path if type(node) is Repeated else f"{path}[]", item, (), depth + 1)
        else:
            self._add(path, node, self._records, beside)

    def _add_object(self, path: str, node: dict[str, Any], beside: tuple[str, ...], depth: int) -> None:
        if keys_are_data(node):
            for key, child in islice(node.items(), self._left):
                self._add(f"{path}.*key", key, self._records, ())
                self.add_document(f"{path}.*", child, (key,), depth + 1)
            return
        self._records += 1
        record = self._records
        names = [child for child in node.values() if type(child) is str and _is_name(child)]
        self.names.update(names)
        beside = (*beside, *names[:8])
        for key, child in islice(node.items(), self._left):
            if isinstance(child, dict | list):
                self.add_document(f"{path}.{key}", child, (), depth + 1)
            else:
                self._add(f"{path}.{key}", child, record, beside)
                if not depth and type(child) is str and child.count(" ") >= MIN_PROSE_WORDS:
                    self.add_prose(f"{path}.{key}:text", child, ids_only=True)

    def _add(self, source: str, node: Any, record: int, beside: tuple[str, ...]) -> None:
        self._left -= 1
        value = node if type(node) is str else None if type(node) is list and len(node) > MAX_LIST else spell(node)
        if value and (len(value) <= MAX_VALUE_LENGTH or isinstance(node, list)):
            self.mentions[source].append(Mention(value, record, (), beside))


class Passage(NamedTuple):
    """All that the reading of a message depends on, so that it can be kept for the next request."""

    speaker: str
    text: str
    tool: str = ""
    calls: tuple[CallKey, ...] = ()
    year: str = ""
    today: date | None = None


def passages(conversation: Conversation, indexes: Iterable[int]) -> Iterator[tuple[int, Passage]]:
    """The system prompt, at -1, then each of these messages."""
    today = today_in(conversation.system)
    year = str(today.year) if today else ""
    yield -1, Passage(SYSTEM, conversation.system[:MAX_PROSE])
    for index in indexes:
        message = conversation.messages[index]
        if message.role == "tool":
            call = conversation.answers.get(index)
            readable = call and len(message.text) <= MAX_RESULT and not message.failed
            yield index, Passage("tool", message.text if readable else "", call.name if call else "")
            year = year or year_in(message.text)
        elif message.calls:
            yield index, Passage("assistant", "", "", tuple(call.key for call in message.calls))
        else:
            yield index, Passage(message.role, message.text[:MAX_PROSE], "", (), year, today)


def read(passage: Passage) -> Reading:
    reading = Reading(passage.text, is_users=passage.speaker == USER)
    if passage.speaker == "tool":
        reading.add_result(passage.tool)
    elif passage.speaker in (USER, SYSTEM):
        reading.add_prose(passage.speaker, passage.text, passage.year, ids_only=passage.speaker == SYSTEM)
    if passage.speaker == USER and passage.today:
        reading.add_relative_dates(passage.today)
    for tool, arguments in passage.calls:
        reading.add_call(Call("", tool, arguments))
    reading.add_columns()
    return reading


def is_relayed(result: str) -> bool:
    """A short result in words is often the user's own answer, relayed by a tool."""
    return len(result) < 200 and result[:1].isalpha() and " " in result


def _is_listable(source: str) -> bool:
    return source.startswith(USER + "|") and ("9" in source or source.endswith(("quoted", "date")))


@lru_cache(maxsize=16384)
def _cue(token: str) -> str:
    """Names and ids beside a value count by their shape, so that the model keeps none."""
    if is_unspaced(token):
        return token[-2:]
    return token if token.islower() and token.isalpha() else shape(token)


@lru_cache(maxsize=16384)
def hidden_cue(cue: str) -> str:
    """A model holds none of the prompt's words."""
    return f"#{term(cue)}"


def _lead(text: str, start: int) -> tuple[str, ...]:
    return tuple(f"<{_cue(word)}" for word in text[max(0, start - 30) : start].split()[-1:])


def _is_name(value: str) -> bool:
    return (2 if value.isascii() else 1) < len(value) <= 60 and value[0].isalpha() and value[-1].isalpha()


def is_status(value: Any) -> bool:
    return isinstance(value, bool) or (
        isinstance(value, str) and len(value) < 20 and value.islower() and _is_name(value)
    )


def _facts(path: str, record: dict[str, Any], nested: bool = False) -> Iterator[str]:
    for key, value in islice(record.items(), 30):
        if is_status(value) or value == 0:
            yield f"{path}.{key}={value}"
        elif isinstance(value, dict) and not nested:
            yield from (fact for fact in _facts(f"{path}.{key}", value, True) if fact.endswith("=0"))


def _fields(path: str, record: dict[str, Any], nested: bool = False) -> Iterator[tuple[str, str]]:
    for key, value in islice(record.items(), 30):
        if isinstance(value, dict) and not nested:
            yield from _fields(f"{path}.{key}", value, True)
        elif isinstance(value, int | float):
            yield key.lower(), f"{path} named {bool(value)}"


def keys_are_data(node: dict[str, Any]) -> bool:
    """Whether an object is a table keyed by ids or names, rather than a record with fields."""
    if not node or len(set(map(type, node.values()))) > 1:
        return False
    key, child = next(iter(node.items()))
    if isinstance(child, dict) and key in child.values():
        return True
    return len(node) > 24 or 2 * sum(1 for key in node if _DATA_KEY.search(key)) > len(node)
