"""Makes a lexicon of the counts: which sources, spellings, templates and constants each parameter takes."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from jevharness.conversation import canonical
from jevharness.deciders.learned.anchors import fixed_anchor, holds_prompt_text
from jevharness.deciders.learned.counting import TEMPLATE, Counts
from jevharness.deciders.learned.lexicon import ALIAS, Lexicon, Slot, SlotName, Template
from jevharness.deciders.learned.phrases import PhraseRanker
from jevharness.deciders.learned.reading import USER
from jevharness.deciders.learned.spellings import AS_IT_IS
from jevharness.deciders.learned.terms import term
from jevharness.text.privacy import MIN_TASKS

MIN_CONSTANT_TASKS = 5
MIN_SHARE = 0.01
"""Of a parameter's arguments, for a source or a constant."""
MAX_CONSTANTS = 12
MAX_SIGNATURES = 4
MAX_TEMPLATES = 4
MIN_TEMPLATE_SHARE = 0.1

Hits = Counter[tuple[str, str, str]]
"""Of one parameter, by source, spelling and cue."""


def build_lexicon(parts: Iterable[Counts], ranker: PhraseRanker) -> Lexicon:
    counts = Counts()
    for part in parts:
        counts += part
    aliases = _add_aliases(counts)
    used: defaultdict[str, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for (tool, signature), times in counts.signatures.items():
        if counts.signature_tasks[tool, signature] >= MIN_TASKS:
            used[tool][signature] = times
    builder = _SlotBuilder(counts, ranker)
    signatures = {}
    slots: dict[str, dict[str, Slot]] = {}
    for tool in sorted(used):
        signatures[tool] = [list(signature) for signature, _ in used[tool].most_common(MAX_SIGNATURES)]
        slots[tool] = {}
        for parameter in sorted(set().union(*signatures[tool])):
            calls = sum(times for signature, times in used[tool].items() if parameter in signature)
            slots[tool][parameter] = builder.build((tool, parameter), calls)
    return Lexicon(
        slots=slots,
        signatures=signatures,
        aliases=aliases,
        finds=dict(_finds(counts.words)),
        ranker=ranker,
        optional=_optional(counts),
    )


class _SlotBuilder:
    def __init__(self, counts: Counts, ranker: PhraseRanker) -> None:
        self._counts = counts
        self._ranker = ranker
        self._hits = _by_slot(counts.hits)
        self._arguments = _by_slot(counts.arguments)
        self._unprompted = _by_slot(counts.unprompted)
        self._anchored = _by_slot(counts.anchored)
        self._cues = defaultdict(list)
        for (source, cue), tasks in sorted(counts.tasks.items()):
            if cue and tasks >= MIN_TASKS:
                self._cues[source].append(cue)

    def build(self, name: SlotName, calls: int) -> Slot:
        seen = self._counts.seen
        templates = self._templates(name)
        hits = _with_templates_as_one(self._hits[name], templates)
        spellings = _best_spellings(hits, MIN_SHARE * calls)
        sources = {}
        cues = {}
        for source, spelling in spellings.items():
            if self._is_usable(name, source, spelling):
                sources[source] = rate = min(0.99, (hits[source, spelling, ""] + 0.1) / (seen[source, ""] + 1))
                for cue in self._cues[source]:
                    cues[source + cue] = _cue_weight(rate, hits[source, spelling, cue], seen[source, cue])
        fillers = [source for source in sources if spellings[source] == TEMPLATE]
        kinds = _shares(self._arguments[name], "kind")
        return Slot(
            kind=max(kinds, key=kinds.__getitem__),
            sources=sources,
            spellings={
                source: spellings[source] for source in sources if spellings[source] not in (AS_IT_IS, TEMPLATE)
            },
            templates={source: self._templates_of(name, source, templates) for source in fillers},
            cues=cues,
            shapes=_shares(self._arguments[name], "shape"),
            constants=_constants(self._unprompted[name], self._anchored[name], calls),
        )

    def _is_usable(self, name: SlotName, source: str, spelling: str) -> bool:
        # A path can hold a key that is somebody's name.
        if self._counts.tasks[source, ""] < MIN_TASKS:
            return False
        is_read_better = " ".join(name) in self._ranker.models or name in self._counts.enums
        return not (is_read_better and _is_words(source) and spelling != TEMPLATE)

    def _templates(self, name: SlotName) -> dict[str, tuple[str, str]]:
        """The text before and after, by the spelling that stands for it in the counts."""
        templates = {}
        for spelling in sorted({spelling for _, spelling, _ in self._hits[name] if spelling.startswith(TEMPLATE)}):
            if self._counts.spellings[*name, spelling] >= MIN_CONSTANT_TASKS:
                texts = json.loads(spelling.removeprefix(TEMPLATE))
                before, after = (_stored(text, self._counts.prompts[spelling]) for text in texts)
                if before and after:
                    templates[spelling] = before, after
        return templates

    def _templates_of(self, name: SlotName, source: str, templates: dict[str, tuple[str, str]]) -> list[Template]:
        uses = +Counter({spelling: self._hits[name][source, spelling, ""] for spelling in templates})
        common = [use for use in uses.most_common(MAX_TEMPLATES) if use[1] >= MIN_TEMPLATE_SHARE * uses.total()]
        return [Template(*templates[spelling], share=times / uses.total()) for spelling, times in common]


def _with_templates_as_one(hits: Hits, templates: dict[str, tuple[str, str]]) -> Hits:
    merged: Hits = Counter()
    for (source, spelling, cue), times in hits.items():
        if spelling in templates:
            merged[source, TEMPLATE, cue] += times
        elif not spelling.startswith(TEMPLATE):
            merged[source, spelling, cue] = times
    return merged


def _is_words(source: str) -> bool:
    """The user's plain words, which the ranker of phrases or an enum's members account for better than counts do."""
    speaker, _, shape = source.partition("|")
    return speaker == USER and set(shape.rstrip("0123456789")) <= set("Aa '-")


def _stored(text: str, prompt: str) -> str | None:
    """Fixed text as a model may hold it."""
    if not holds_prompt_text(text, prompt):
        return canonical([text])
    anchor = fixed_anchor(text, prompt)
    return anchor.key if anchor else None


def _optional(counts: Counts) -> frozenset[int]:
    most = max(counts.sentences.values(), default=0)
    return frozenset(sentence for sentence, tasks in counts.sentences.items() if MIN_CONSTANT_TASKS <= tasks < most)


def _constants(unprompted: Counter[tuple[str]], anchored: Counter[tuple[str, str]], calls: int) -> dict[str, float]:
    values_at: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (value, anchor), tasks in anchored.items():
        values_at[anchor][value] = tasks
    found: Counter[str] = Counter()
    prompted: Counter[str] = Counter()
    # The fewest places that explain the values. Among equals, fixed words are surer than a slot.
    for anchor in sorted(values_at, key=lambda key: (-values_at[key].total(), key)):
        new = values_at[anchor] - prompted
        if new.total() >= MIN_CONSTANT_TASKS:
            found[anchor] = values_at[anchor].total()
            prompted += new
    for (value,), tasks in unprompted.items():
        # What mostly came from the prompt is no constant for the few tasks whose logs do not show that.
        if tasks > prompted[value]:
            found[value] = tasks
    return {
        key: min(0.99, tasks / calls)
        for key, tasks in found.most_common(MAX_CONSTANTS)
        if tasks >= MIN_CONSTANT_TASKS and tasks >= MIN_SHARE * calls
    }


def _add_aliases(counts: Counts) -> dict[int, str]:
    """Finds the phrases that mostly go with one constant, and counts them as a source of it."""
    together: Counter[tuple[str, str]] = Counter()
    passed: Counter[str] = Counter()
    for (_, _, value, phrase, cue), tasks in counts.renamed.items():
        if not cue:
            together[phrase, value] += tasks
    for (_, _, value), tasks in counts.unprompted.items():
        if tasks >= MIN_CONSTANT_TASKS:
            passed[value] += tasks
    aliases: dict[str, str] = {}
    for (phrase, value), tasks in together.most_common():
        if tasks < MIN_CONSTANT_TASKS:
            break
        if (uses := passed[canonical([value])]) and 2 * tasks >= 0.6 * (uses + counts.phrases[phrase, ""]):
            aliases.setdefault(phrase, value)
    for (tool, parameter, value, phrase, cue), tasks in counts.renamed.items() if aliases else ():
        if aliases.get(phrase) == value:
            counts.hits[tool, parameter, ALIAS, AS_IT_IS, cue] += tasks
    for (phrase, cue), tasks in counts.phrases.items() if aliases else ():
        if phrase in aliases:
            counts.seen[ALIAS, cue] += tasks
            counts.tasks[ALIAS, cue] = max(counts.tasks[ALIAS, cue], tasks)
    return {term(phrase): value for phrase, value in aliases.items()}


def _finds(counts: Counter[tuple[str, str, bool]]) -> Iterator[tuple[str, frozenset[int]]]:
    found = defaultdict(set)
    for tool, word, _ in counts:
        both = counts[tool, word, True]
        if tool != USER and both + counts[tool, word, False] >= MIN_TASKS and both >= 0.6 * counts[USER, word, True]:
            found[tool].add(term(word))
    return ((tool, frozenset(found[tool])) for tool in sorted(found))


def _by_slot(counter: Counter[Any]) -> defaultdict[SlotName, Counter[Any]]:
    grouped: defaultdict[SlotName, Counter[Any]] = defaultdict(Counter)
    for key, times in counter.items():
        grouped[key[:2]][key[2:]] = times
    return grouped


def _shares(traits: Counter[tuple[str, str]], trait: str) -> dict[str, float]:
    found = {value: times for (name, value), times in sorted(traits.items()) if name == trait}
    total = sum(found.values())
    return {value: times / total for value, times in found.items()}


def _best_spellings(hits: Counter[tuple[str, str, str]], fewest: float) -> dict[str, str]:
    """For each source, the spelling that gave most arguments. Among equals, the value stays as it is."""
    best: dict[str, str] = {}
    for _, spelling, source in sorted((-n, spelling, source) for (source, spelling, cue), n in hits.items() if not cue):
        if hits[source, spelling, ""] >= fewest:
            best.setdefault(source, spelling)
    return best


def _cue_weight(rate: float, hits: int, seen: int) -> float:
    smoothed = min(0.99, (hits + 2 * rate) / (seen + 2))
    # Cues overlap, so each counts for half.
    return round(math.log(smoothed / (1 - smoothed) * (1 - rate) / rate) / 2, 3)
