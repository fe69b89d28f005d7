"""Whether a request goes on from an earlier one, however its history was trimmed. No I/O.

The journal and the importers both follow conversations by this. Each exchange leaves a trail: a stamp for each of its
last messages, as they were sent. A later request fits a trail if its own history, up to the trail's last message, is
what trimming could have left of it. Where it fits different conversations equally well, it continues none.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import accumulate
from typing import NamedTuple, TypeVar

from jevharness.conversation import (
    DERIVED_ID,
    Call,
    Conversation,
    Message,
    Toolset,
    View,
    digest,
    history_digests,
    is_local_id,
)

MAX_STAMPS = 32
MAX_CALLS = 256
MAX_CACHED_SIZE = 4000
KEY_LENGTH = 13
MIN_RANDOM_CHARACTERS = 8
MAX_SUMMARY_MESSAGES = 2
"""A summary, and a reply that acknowledges it."""
MIN_KEPT = 3
"""So many messages must agree before an unknown one that does not read as a summary is taken for one."""

# The first character of a stamp.
USER = "u"
RESULT = "t"
TEXT = "a"
CALLS = "c"
RANDOM_CALLS = "r"
SUMMARY = "s"

_HANDOFF = re.compile(r"(?:transfer|hand_?off|hand_?over|delegate)_?(?:back_?)?to|hand_?off$", re.IGNORECASE)
_SUMMARY = re.compile(
    r"""summary\s(?:so\sfar|of\s(?:(?:the|our|this)\s)?(?:(?:earlier|previous|prior)\s)?(?:conversation|messages)\b)
      | conversation[\s_-](?:summary|so\sfar) | continued\sfrom\sa\sprevious\sconversation""",
    re.IGNORECASE | re.VERBOSE,
)
_COMPACTED = frozenset({"item.compaction", "pending.compaction"})

Earlier = TypeVar("Earlier")


class Trail(NamedTuple):
    """Where a conversation stands after a request and its reply. It holds no text."""

    stamps: Sequence[str] = ()
    sent: int = 0
    """How many messages the request and the reply had."""
    view: View | None = None
    """What they kept of the whole conversation. None for all of it."""
    opening: str = ""
    """The stamp of the whole conversation's first message."""
    said: str = ""
    """A digest of all that the user has said."""
    calls: Sequence[str] = ()
    local_steps: int = 0
    """Since the user last spoke."""


class Overlap(NamedTuple):
    """How a request's history meets a trail."""

    length: int
    """The messages from here on are new."""
    score: int = 0
    view: View | None = None
    """What the messages before them keep of the whole conversation."""


class Dialogue:
    """A request's messages without the notes, which agents drop and move from one request to the next."""

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.messages: Sequence[Message] = conversation.messages
        if conversation.notes:
            self.messages = [message for message in self.messages if message.role != "system"]

    @cached_property
    def digests(self) -> list[str]:
        """Of the dialogue at each length."""
        return ["", *history_digests(self.messages)]

    @cached_property
    def replied(self) -> int:
        """The length up to the last reply."""
        length = len(self.messages)
        while length and self.messages[length - 1].role != "assistant":
            length -= 1
        return length

    @property
    def likely_lengths(self) -> list[int]:
        """Where the exchange before may have ended: with this request, with the last reply, or without that reply."""
        lengths = dict.fromkeys((len(self.messages), self.replied, self.replied - 1))
        return [length for length in lengths if length > 0]

    @cached_property
    def random_lengths(self) -> list[int]:
        """Up to each of the last replies that has a random call id, latest first."""
        lengths = range(self.replied, max(0, self.replied - MAX_STAMPS), -1)
        return [n for n in lengths if self.messages[n - 1].calls and self.stamp(n - 1)[0] == RANDOM_CALLS]

    @property
    def is_resumed(self) -> bool:
        """It shows by itself that it is not how its conversation began."""
        if not _COMPACTED.isdisjoint(self.conversation.caveats):
            return True
        if self.messages and self.messages[0].role == "tool":
            return True
        return any(map(_is_summary, self.conversation.messages[: MAX_SUMMARY_MESSAGES + 1]))

    def stamp(self, index: int) -> str:
        return stamp_of(self.messages[index])

    def stamps(self, length: int) -> list[str]:
        return [*map(stamp_of, self.messages[max(0, length - MAX_STAMPS) : length])]

    def mark(self, length: int) -> str:
        """What a trail that ends at this length is looked up by."""
        return self.stamp(length - 1)[:KEY_LENGTH]

    def since(self, length: int) -> Sequence[Message]:
        """The messages after so many of the dialogue's, with the notes among them."""
        messages = self.conversation.messages
        if not length or not self.conversation.notes:
            return messages[length:]
        positions = [index for index, message in enumerate(messages) if message.role != "system"]
        return messages[positions[length - 1] + 1 :]

    @property
    def said(self) -> str:
        """As `Trail.said`, for these messages alone."""
        return reduce(digest, (message.text.strip() for message in self.messages if message.role == "user"), "")

    def openings(self) -> dict[str, int]:
        """What the user has said, as `Trail.said` has it, at each length that holds nothing else."""
        said = []
        for message in self.messages:
            if message.role != "user":
                break
            said.append(message.text.strip())
        return {key: length for length, key in enumerate(accumulate(said, digest, initial="")) if length}

    def extending(self, trail: Trail, length: int) -> Overlap:
        """For a history that is, up to `length`, just what left the trail."""
        return Overlap(length, view=trail.view)

    def overlap(self, trail: Trail, length: int) -> Overlap | None:
        """None unless the history up to `length` is what trimming could have left of the trail's."""
        own = self.stamps(length)
        pairs = _aligned(own, trail.stamps)
        if pairs[-1] != len(trail.stamps) - 1:
            return None
        first = next(index for index, pair in enumerate(pairs) if pair is not None)
        if trail.sent > len(trail.stamps) and (pairs[first] or 0) < first:
            # These are from before the trail.
            own = own[first:]
            pairs = pairs[first:]
        known = [stamp for stamp, pair in zip(own, pairs, strict=True) if pair is not None]
        unknown = [stamp for stamp, pair in zip(own, pairs, strict=True) if pair is None and stamp != trail.opening]
        if not _is_trimming(known, unknown, is_shorter=length < trail.sent):
            return None
        if not unknown and _skips_last_turn(pairs, trail):
            return None
        unchanged = len(set(known).intersection(trail.stamps))
        return Overlap(length, len(known) + unchanged, self._view(trail, length, own, pairs))

    def _view(self, trail: Trail, length: int, own: Sequence[str], pairs: Sequence[int | None]) -> View:
        before = trail.view or View(True, trail.sent, trail.sent)
        messages = 0
        results = 0
        intact = None
        for stamp, pair in zip(reversed(own), reversed(pairs), strict=True):
            is_reworded = pair is None and length >= trail.sent
            if pair != len(trail.stamps) - 1 - messages and not is_reworded:
                break
            messages += 1
            if stamp[0] == RESULT and intact is None and stamp not in trail.stamps[-messages:][:1]:
                intact = results
            results += stamp[0] == RESULT
        if messages == len(own):
            messages = length
        return View(
            has_opening=self.stamp(0) == trail.opening,
            messages=min(messages, before.messages),
            results=before.results if intact is None else min(intact, before.results),
        )

    def without_overlap(self, trail: Trail, length: int) -> Overlap:
        """For a history that is known to go on from the trail, though it repeats none of its last messages."""
        return Overlap(length, view=View(bool(self.messages) and self.stamp(0) == trail.opening, 0, 0))

    def view(self, overlap: Overlap) -> View | None:
        """What the request keeps of the whole conversation."""
        return overlap.view and overlap.view.followed_by(self.messages[overlap.length :])

    def trail(self, earlier: Trail, overlap: Overlap, reply: Message | None) -> Trail:
        """The trail after this request."""
        replies = [reply] if reply else []
        said = earlier.said
        calls = list(earlier.calls)
        local_steps = earlier.local_steps
        for message in (*self.messages[overlap.length :], *replies):
            if message.role == "user":
                said = digest(said, message.text.strip())
                local_steps = 0
            elif message.calls:
                calls += [call_mark(call.name, call.arguments) for call in message.calls]
                local_steps += message.local
        asked = len(self.messages)
        if overlap.view is None and 0 < overlap.length == earlier.sent:
            stamps = [*earlier.stamps, *map(self.stamp, range(max(overlap.length, asked - MAX_STAMPS), asked))]
        else:
            stamps = self.stamps(asked)
        stamps += map(stamp_of, replies)
        view = self.view(overlap)
        return Trail(
            stamps=stamps[-MAX_STAMPS:],
            sent=asked + len(replies),
            view=view and view.followed_by(replies),
            opening=earlier.opening or (self.stamp(0) if self.messages else "".join(stamps)),
            said=said,
            calls=calls[-MAX_CALLS:],
            local_steps=local_steps,
        )

    def is_handed_over(self, length: int) -> bool:
        """The exchange that ended at this length gave the conversation to another agent."""
        replies = self.messages[max(0, length - 1) : length + 1]
        return any(is_handoff(call.name) for message in replies for call in message.calls)

    def is_same_agent(self, length: int, tools: Collection[str], same_tools: bool, same_prompt: bool) -> bool:
        """As the one whose exchange ended at this length, and that had these tools."""
        if self.is_handed_over(length):
            return same_tools and same_prompt and length >= self.replied - 1
        if same_tools or (same_prompt and bool(self.conversation.system)):
            return True
        own = self.conversation.tools
        return 2 * sum(name in own for name in tools) > min(len(own), len(tools))


def stamp_of(message: Message) -> str:
    """Its kind, a key that trimming leaves alone, and a checksum of what trimming may cut."""
    return _stamp(message) if message.size < MAX_CACHED_SIZE else _stamp.__wrapped__(message)


@lru_cache(maxsize=2048)
def _stamp(message: Message) -> str:
    rest = ""
    if message.role == "tool":
        kind = RESULT
        key = digest(message.call_id)
        rest = message.text.strip()
    elif any(map(has_random_id, message.calls)):
        kind = RANDOM_CALLS
        key = digest(*(call.id + call.name for call in message.calls))
        rest = "".join(call.arguments for call in message.calls)
    elif message.calls:
        kind = CALLS
        key = digest(*(part for call in message.calls for part in call))
    else:
        kind = USER if message.role == "user" else TEXT
        if _is_summary(message):
            kind = SUMMARY
        key = digest(message.text.strip())
    return f"{kind}{key[: KEY_LENGTH - 1]}{_checksum(rest)}"


def call_mark(name: str, arguments: str) -> str:
    return _checksum(name + arguments)


def has_random_id(call: Call) -> bool:
    """Some providers only count their calls, as in `call_0` and `functions.search:1`, or spell out the call."""
    if is_local_id(call.id):
        return not call.id.startswith(DERIVED_ID)
    words = re.findall("[A-Za-z0-9]+", call.id.replace(call.name, "").replace("functions", ""))
    return any(
        len(word) >= MIN_RANDOM_CHARACTERS and len(set(word)) > 4 and word not in call.arguments for word in words
    )


def is_handoff(tool: str) -> bool:
    """By the names that the Agents SDK, LangGraph, AutoGen, ADK and LlamaIndex give such tools."""
    return _HANDOFF.match(tool) is not None


def best_fits(fits: Iterable[tuple[Earlier, Overlap]]) -> list[tuple[Earlier, Overlap]]:
    found = list(fits)
    best = max((overlap[:2] for _, overlap in found), default=None)
    return [fit for fit in found if fit[1][:2] == best]


def joined_tools(first: Toolset, later: Toolset) -> Toolset:
    """An episode has every tool that one of its requests had."""
    added = [tool for name, tool in later.items() if name not in first]
    return Toolset([*first.values(), *added]) if added else first


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='replace')):x}"


def _is_summary(message: Message) -> bool:
    return message.role != "tool" and _SUMMARY.search(message.text, 0, 200) is not None


def _aligned(own: Sequence[str], earlier: Sequence[str]) -> list[int | None]:
    """The position of each stamp among the earlier ones, matched from the end."""
    keys = [stamp[:KEY_LENGTH] for stamp in earlier]
    end = len(keys)
    pairs: list[int | None] = []
    for stamp in reversed(own):
        key = stamp[:KEY_LENGTH]
        pair = next((index for index in range(end - 1, -1, -1) if keys[index] == key), None)
        pairs.append(pair)
        if pair is not None:
            end = pair
    return pairs[::-1]


def _skips_last_turn(pairs: Sequence[int | None], trail: Trail) -> bool:
    """No trimming drops the user's last message and keeps older ones. Such a history is from an earlier turn."""
    spoken = [index for index, stamp in enumerate(trail.stamps) if stamp[0] == USER]
    if not spoken or spoken[-1] in pairs:
        return False
    older = (trail.stamps[pair] for pair in pairs if pair is not None and pair < spoken[-1])
    return any(stamp != trail.opening and stamp[0] in (USER, TEXT, CALLS, RANDOM_CALLS) for stamp in older)


def _is_trimming(known: Sequence[str], unknown: Sequence[str], is_shorter: bool) -> bool:
    """Trimming drops messages, cuts results and adds a summary. It makes up no call."""
    kinds = {stamp[0] for stamp in known}
    if kinds <= {USER, RESULT}:
        return False
    if RANDOM_CALLS in kinds or not unknown:
        return True
    if not is_shorter or len(unknown) > MAX_SUMMARY_MESSAGES:
        return False
    made_up = {stamp[0] for stamp in unknown}
    return made_up <= {USER, TEXT, SUMMARY} and (SUMMARY in made_up or len(known) >= MIN_KEPT)
