"""Where each argument of a tool stood in the logs. A local call takes its arguments from those places only.

A place is a path in a tool's result, a parameter of an earlier call, the user's words, or the context in a line of a
result or of the prompt. A context is learned as narrowly as still explains the logs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from pydantic import BaseModel

from jevharness.conversation import Call, Conversation, Json, Message, Toolset
from jevharness.deciders.learned.anchors import is_date
from jevharness.deciders.learned.reading import pattern
from jevharness.policy.forms import Form, Observed, Traits, is_constant, learn_form, traits_of
from jevharness.policy.results import read_result
from jevharness.runtime.lru_cache import LRUCache
from jevharness.text.privacy import MIN_TASKS, hashed
from jevharness.text.words import find_whole, folded, letters_of, split_words, stands_in

EXACT, LABELLED, NEAR, ANYWHERE = range(4)
MAX_UNEXPLAINED = 0.2
"""A wider context is learned only while more than this share of the arguments have no narrower one."""
MAX_MENTIONS = 20
CONTEXT_CHARACTERS = 300
MIN_PART = 3
MAX_PARTS = 8
MAX_TOOLS = 100

_PART = re.compile(r"\w{2,}(?:[-.@:]\w+)*")

USER = hashed("user")
COMPUTED = hashed("computed")

_texts: LRUCache[str] = LRUCache(64)


class Place(NamedTuple):
    width: int = EXACT
    siblings: int = 1
    """How many values stand there."""


Places = dict[int, Place]
Trusted = Callable[[Call, Message], bool]


class Argument(NamedTuple):
    task: str
    value: str
    places: Places
    state: Conversation


class Origin(BaseModel, frozen=True):
    """Of one parameter."""

    places: dict[int, int]
    """Each, with the most values that ever stood there together."""
    required: frozenset[int]
    """Where the argument always stood as well, such as in the call that checked the customer's right to it."""
    form: Form
    constants: dict[int, frozenset[int]]
    """Each, with those of its words that its conversations always held: it may have been made from them."""

    def explains(self, value: str, conversation: Conversation, places: Places, walks: bool) -> bool:
        """`walks` says that the agent goes through lists with this tool. A longer list is then unlike the logs."""
        if not self.required <= places.keys() or not self.form.fits(_value_traits(value)):
            return False
        if (parts := self.constants.get(hashed(value))) is not None:
            return not parts or parts <= parts_in(value, conversation)
        known = places.keys() & self.places.keys()
        return any(not walks or places[place].siblings <= self.places[place] for place in known)


def placed_values(
    name: str, arguments: Json, conversation: Conversation, trusted: Trusted
) -> Iterator[tuple[int, str, Places]]:
    """Each text and number, with the hash of its parameter. A flag or an enum's member comes from the schema.

    A value that stands nowhere whole, such as a filled template or a joined list, is followed by its parts that
    only results hold.
    """
    tool = conversation.tools.get(name)
    for parameter, value in _leaves("", arguments, tool.parameters if tool else {}):
        places = places_of(value, conversation, trusted)
        yield hashed(parameter), value, places
        parts = _PART.findall(value)[:MAX_PARTS] if COMPUTED in places else []
        for part in (part for part in parts if part != value):
            found = places_of(part, conversation, trusted)
            if found.keys().isdisjoint((USER, COMPUTED)) and not _in_prompt(part, conversation.system):
                yield hashed(f"part of {parameter}"), part, found


def _leaves(path: str, node: Any, schema: Any) -> Iterator[tuple[str, str]]:
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(node, dict):
        properties = schema.get("properties") or {}
        for key, child in node.items():
            yield from _leaves(f"{path}.{key}", child, properties.get(key))
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _leaves(path, item, schema.get("items"))
    elif node not in (None, "") and not isinstance(node, bool) and node not in (schema.get("enum") or ()):
        yield path, str(node)


def places_of(value: str, conversation: Conversation, trusted: Trusted) -> Places:
    """A call and its result count only if they are `trusted`: a failed check vouches for nothing."""
    places = dict(_in_prompt(value, conversation.system))
    unseen = not places
    letters = letters_of(value)
    for index, message in enumerate(conversation.messages):
        if message.role == "user" and _is_said(value, message.text):
            places[USER] = Place()
        elif (call := conversation.answers.get(index)) and _may_hold(letters, call, message):
            found = _in_exchange(value, call.name, call.arguments, message._replace(call_id=""))
            unseen = unseen and not found
            if found and trusted(call, message):
                places |= found
    if unseen and not places:
        places[COMPUTED] = Place()
    return places


_is_said = lru_cache(maxsize=4096)(stands_in)


def _may_hold(letters: str, call: Call, result: Message) -> bool:
    """Rules out most exchanges at little cost."""
    return letters in _argument_letters(call.arguments) or letters in read_result(result).letters


@lru_cache(maxsize=4096)
def _argument_letters(arguments: str) -> str:
    return "".join(letters_of(passed) for _, passed in _leaves("", Call("", "", arguments).parsed, None))


@lru_cache(maxsize=512)
def _in_prompt(value: str, prompt: str) -> Places:
    if not stands_in(value, prompt):
        return {}
    return _in_prose(value, "prompt", folded(prompt)) or {hashed("prompt respelled"): Place()}


@lru_cache(maxsize=8192)
def _in_exchange(value: str, tool: str, arguments: str, message: Message) -> Places:
    letters = letters_of(value)
    given = _leaves("", Call("", tool, arguments).parsed, None)
    places = {hashed(f"{tool}({name})"): Place() for name, passed in given if letters_of(passed) == letters}
    result = read_result(message)
    whole = result.paths.get(letters, set())
    for path in whole:
        places[hashed(f"{tool}:{path}")] = Place(siblings=result.count(path))
    wanted = folded(value)
    for path, text in result.prose:
        if len(text) > len(value) and wanted in (text := text.casefold()):
            places |= _in_prose(wanted, f"{tool}:{path}", text)
    return places


def _in_prose(value: str, source: str, text: str) -> Places:
    places = {}
    value = folded(value)
    for start in islice(find_whole(value, text), MAX_MENTIONS):
        before = text[max(0, start - CONTEXT_CHARACTERS) : start]
        opening = _plain_words(before.rpartition("\n")[2])[:1]
        label = _plain_words(before.rpartition(":")[0])[-1:]
        previous = _plain_words(before)[-1:]
        siblings = _count_alike(value, text)
        places[hashed(f"{source} {opening} {label} {previous}")] = Place(EXACT, siblings)
        places[hashed(f"{source} {label} {previous}")] = Place(LABELLED, siblings)
        places[hashed(f"{source} label {label}")] = Place(NEAR, siblings)
        places[hashed(f"{source} after {previous}")] = Place(NEAR, siblings)
        places[hashed(f"{source} anywhere")] = Place(ANYWHERE, siblings)
    return places


def _plain_words(text: str) -> list[str]:
    """Without ids, so that each item of a list has the same context."""
    tokens = text.replace(",", " ").replace(":", " ").split()
    spaced = (token for token in tokens if not (token.isascii() and any(map(str.isdigit, token))))
    return [word for word in split_words(" ".join(spaced)) if not any(map(str.isdigit, word))]


def _count_alike(value: str, text: str) -> int:
    """Of the ids in a text that have this one's shape."""
    if not any(map(str.isdigit, value)) or len(words := split_words(value)) == 0:
        return 1
    model = max(words, key=lambda word: (any(map(str.isdigit, word)), len(word)))
    return len({word for word in split_words(text) if len(word) == len(model) and pattern(word) == pattern(model)})


def parts_in(value: str, conversation: Conversation) -> frozenset[int]:
    texts = [
        conversation.system,
        *(message.text for message in conversation.messages),
        _definitions(conversation.tools),
    ]
    parts = (word for word in split_words(value) if len(word) >= MIN_PART or not word.isascii())
    return frozenset(hashed(part) for part in parts if any(_is_said(part, text) for text in texts))


def _definitions(tools: Toolset) -> str:
    return _texts.get(tools.digest) or _texts.put(tools.digest, str([*islice(tools.values(), MAX_TOOLS)]))


def _value_traits(value: str) -> Traits:
    signs = {character for character in value if not character.isalnum()}
    return traits_of("sign", ["", *signs])


def learn_origin(arguments: Sequence[Argument]) -> Origin | None:
    """None if they come from too few tasks."""
    form = learn_form(Observed(argument.task, _value_traits(argument.value)) for argument in arguments)
    if form is None:
        return None
    tasks = {argument.task for argument in arguments}
    constants = _constants(arguments)
    left = [argument for argument in arguments if hashed(argument.value) not in constants]
    chosen = _fewest_places(left)
    longest = dict.fromkeys(chosen, 1)
    for argument in left:
        for place in chosen.intersection(argument.places):
            longest[place] = max(longest[place], argument.places[place].siblings)
    exact = {place for argument in arguments for place, at in argument.places.items() if at.width == EXACT}
    required = {
        place
        for place in exact - {COMPUTED}
        if is_constant(len({argument.task for argument in arguments if place not in argument.places}), len(tasks))
    }
    return Origin(places=longest, required=frozenset(required), form=form, constants=constants)


def _constants(arguments: Sequence[Argument]) -> dict[int, frozenset[int]]:
    unprompted: defaultdict[str, dict[str, Conversation]] = defaultdict(dict)
    for argument in arguments:
        if COMPUTED in argument.places and not is_date(argument.value):
            unprompted[argument.value][argument.task] = argument.state
    return {
        hashed(value): frozenset.intersection(*(parts_in(value, state) for state in states.values()))
        for value, states in unprompted.items()
        if len(states) >= MIN_TASKS
    }


def _fewest_places(arguments: list[Argument]) -> set[int]:
    """A place that only ever repeats what stands in another is chance, and is not learned."""
    chosen: set[int] = set()
    left = arguments
    for width in (EXACT, LABELLED, NEAR, ANYWHERE):
        while (best := _best_place(left, width)) is not None:
            chosen.add(best)
            left = [argument for argument in left if best not in argument.places]
        if len(left) <= MAX_UNEXPLAINED * len(arguments):
            break
    if len({argument.task for argument in left if COMPUTED in argument.places}) >= MIN_TASKS:
        chosen.add(COMPUTED)
    return chosen


def _best_place(arguments: list[Argument], width: int) -> int | None:
    tasks = defaultdict(set)
    for argument in arguments:
        for place, at in argument.places.items():
            if at.width == width and place != COMPUTED:
                tasks[place].add(argument.task)
    best = max(tasks, key=lambda place: (len(tasks[place]), place), default=None)
    return best if best is not None and len(tasks[best]) >= MIN_TASKS else None
