"""Sorts system prompts by agent, and learns what is fixed, optional and data in each agent's."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from jevharness.conversation import digest
from jevharness.model.prompts import Gap, Piece, Prompt, lay_out
from jevharness.policy.forms import is_constant
from jevharness.text.sentences import Sentence, Words, salted, sentences_of

MIN_RECURRING = 0.05
"""Of tasks. Rarer text is data, or a version of the prompt that needs evidence of its own."""
MIN_OPTIONAL_TASKS = 5
MAX_VARIANTS = 3
"""A name or a number that takes at most this many values may take only those."""
MAX_OPTIONAL = 12
"""More different sentences than this in one place are data."""
SPARE = 1.5
"""Data may be this many times as long as it ever was."""
SPARE_WORDS = 2
MAX_AGENTS = 50
MAX_SAMPLED = 300
RUN = 3
"""Fewer words in common are chance."""

Prompts = Mapping[str, set[str]]
"""The tasks that had each."""


def group_prompts(prompts: Prompts) -> list[list[str]]:
    """Two prompts are one agent's if most of the recurring text of the shorter stands in the other."""
    groups: list[list[str]] = []
    left = dict(prompts)
    while left and len(groups) < MAX_AGENTS:
        found, rest = _group_recurring(left)
        if not found:
            break
        groups += found
        left = {text: left[text] for text in rest}
    return groups + ([list(left)] if left else [])


def _group_recurring(prompts: Prompts) -> tuple[list[list[str]], list[str]]:
    """The groups, and the prompts of agents that are too small to show what recurs."""
    counts: Counter[int] = Counter()
    for text, tasks in prompts.items():
        counts.update(dict.fromkeys(_runs_in(text), len(tasks)))
    fewest = max(2, 2 * MIN_RECURRING * sum(map(len, prompts.values())))
    recurring = {run for run, count in counts.items() if count >= fewest}
    cores = defaultdict(list)
    for text in prompts:
        cores[frozenset(_runs_in(text) & recurring)].append(text)
    rest = cores.pop(frozenset(), [])
    groups: list[tuple[list[frozenset[int]], list[str]]] = []
    for core in sorted(cores, key=len):
        near = [group for group in groups if any(2 * len(core & other) > len(other) for other in group[0])]
        groups = [group for group in groups if all(group is not other for other in near)]
        # The shortest stand for the group, since the others are those with optional text added.
        samples = [*(other for group in near for other in group[0]), core][:MAX_OPTIONAL]
        groups.append((samples, [*(text for group in near for text in group[1]), *cores[core]]))
    return [texts for _, texts in groups], rest


def _runs_in(text: str) -> set[int]:
    runs = set[int]().union(*(_runs_of(sentence.words) for sentence in sentences_of(text)))
    return runs or {0}


@lru_cache(maxsize=16384)
def _runs_of(words: Words) -> frozenset[int]:
    return frozenset(map(hash, _padded_runs(words)))


def _padded_runs(words: Words) -> list[Words]:
    padded = ("^", "^", *words, "$", "$")
    return [padded[start : start + RUN] for start in range(len(words) + RUN - 1)]


def learn_prompt(prompts: Prompts) -> Prompt:
    """Of one agent."""
    salt = secrets.token_hex(8)
    sentences = {text: sentences_of(text) for text in prompts}
    fixed = _fixed_sentences(prompts, sentences)
    runs = set(_fixed_runs(prompts, sentences, fixed))
    pieces = {salted(words, salt): Piece(words=len(words), times=times) for words, times in fixed.items()}
    pieces |= {salted(words, salt): Piece(words=len(words)) for words in runs}
    layouts = {text: lay_out(sentences[text], pieces, frozenset(), salt) for text in prompts}

    tasks_with: defaultdict[Words, set[str]] = defaultdict(set)
    filled: defaultdict[int, dict[str, list[Sentence]]] = defaultdict(dict)
    orders: Counter[tuple[int, ...]] = Counter()
    for text, layout in layouts.items():
        orders[tuple(dict.fromkeys(layout.pieces))] += len(prompts[text])
        for piece, rest in layout.rest.items():
            filled[piece][text] = rest
            for sentence in rest:
                tasks_with[sentence.words] |= prompts[text]
    fewest = max(MIN_OPTIONAL_TASKS, MIN_RECURRING * len(set[str]().union(*prompts.values())))
    optional = {words for words, tasks in tasks_with.items() if len(tasks) >= fewest}
    whole = {sentence.words for held in sentences.values() for sentence in held}
    gaps = {piece: _gap(list(fillers.values()), optional, whole) for piece, fillers in filled.items()}
    order, in_order = orders.most_common(1)[0]
    return Prompt(
        salt=salt,
        fixed=pieces,
        order=list(order) if is_constant(orders.total() - in_order, orders.total()) else None,
        optional=frozenset(salted(words, salt) for words in optional),
        gaps={piece: gap for piece, gap in gaps.items() if gap},
        outline=digest(*sorted(" ".join(words) for words in (*fixed, *runs)))[:4],
    )


def _fixed_sentences(prompts: Prompts, sentences: Mapping[str, Sequence[Sentence]]) -> dict[Words, int]:
    """Each, with how often it stands in the prompt."""
    counts: Counter[tuple[Words, int]] = Counter()
    for text, tasks in prompts.items():
        times = Counter(sentence.words for sentence in sentences[text])
        counts.update(dict.fromkeys(times.items(), len(tasks)))
    total = sum(map(len, prompts.values()))
    return {words: times for (words, times), count in counts.items() if is_constant(total - count, total)}


def _fixed_runs(
    prompts: Prompts, sentences: Mapping[str, Sequence[Sentence]], fixed: Mapping[Words, int]
) -> Iterator[Words]:
    """The words round a name or a number, which stand once in every prompt."""
    sample = sorted(prompts, key=lambda text: -len(prompts[text]))[:MAX_SAMPLED]
    varying = {text: [sentence.words for sentence in sentences[text] if sentence.words not in fixed] for text in sample}
    counts: Counter[Words] = Counter()
    for text in sample:
        runs = Counter(run for words in varying[text] for run in _padded_runs(words))
        counts.update({run: len(prompts[text]) for run, times in runs.items() if times == 1})
    total = sum(len(prompts[text]) for text in sample)
    common = {run for run, count in counts.items() if is_constant(total - count, total)}
    for words in varying[sample[0]]:
        runs_here = _padded_runs(words)
        start = None
        for index, run in enumerate([*runs_here, ()]):
            if run in common and start is None:
                start = index
            elif run not in common and start is not None:
                yield words[max(0, start - RUN + 1) : index]
                start = None


def _gap(fillers: list[list[Sentence]], optional: set[Words], whole: set[Words]) -> Gap | None:
    """None where only known sentences may stand. A few rare ones are other versions of the rules, and not data."""
    different = {sentence.words for filler in fillers for sentence in filler}
    rare = different - optional
    is_slot = len(different - whole) > MAX_VARIANTS
    if not is_slot and len(different) <= MAX_OPTIONAL and len(rare) <= MAX_VARIANTS:
        return None
    if len(rare) > MAX_VARIANTS and not is_slot:
        fillers = [[sentence for sentence in filler if sentence.words in rare] for filler in fillers]
    words = max(sum(len(sentence.words) for sentence in filler) for filler in fillers)
    return Gap(
        max_words=int(SPARE * words) + SPARE_WORDS,
        max_sentences=int(SPARE * max(map(len, fillers))),
        markers=frozenset(sentence.marker for filler in fillers for sentence in filler),
    )
