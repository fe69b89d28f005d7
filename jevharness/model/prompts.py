"""Recognises a system prompt, allowing for dates, ids and the parts that varied in the logs."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from difflib import SequenceMatcher
from functools import lru_cache

from pydantic import BaseModel

FEW = 3
"""A part that takes at most this many recurring forms may take only those."""
SLACK_WORDS = 2
MAX_TEMPLATES = 50

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,?\ )?"
_CHANGING = re.compile(
    rf"""\b{_WEEKDAY}(?:\d{{4}}[-/.]\d\d?[-/.]\d\d? | \d\d?[-/.]\d\d?[-/.]\d{{4}}
                      | (?:{_MONTH}\ {_DAY}|{_DAY}\ (?:of\ )?{_MONTH})(?:,?\ \d{{4}})?)
         (?:(?:T|,?\ (?:at\ )?)\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?:\ ?[AaPp][Mm]\b|Z|[+-]\d\d:?\d\d)?)?
       | \b\d\d?:\d\d:\d\d(?:\.\d+)?
       | (?<![\w.+-])[\w.+-]{{1,64}}@[\w-]+\.[\w.-]*\w
       | \b[0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}\b
       | (?<![\w$€£.,-])(?:\d{{8,}} | (?=[\w-]{{0,64}}\d)(?:[0-9a-f]{{12,}}|[A-Za-z][\w-]{{0,64}}\d{{3}}[\w-]*))\b
       | (?:(?<=\b[Ii][Dd]:\ )|(?<=\b[Ii][Dd]\ )|(?<=_id:\ )|(?<=_id=))(?=[\w-]{{0,64}}\d)[\w-]+""",
    re.VERBOSE,
)


@lru_cache(maxsize=256)
def masked(prompt: str) -> str:
    """The prompt's words, each with a space on both sides, without what is plainly a date or an id."""
    return f" {_CHANGING.sub('<*>', ' '.join(prompt.split()))} "


class Gap(BaseModel):
    forms: list[str] | None
    """None allows any text of up to `words` words."""
    words: int = 0

    def allows(self, text: str) -> bool:
        return len(text.split()) <= self.words if self.forms is None else text in self.forms


class Template(BaseModel):
    """Runs of fixed words, with a gap before, between and after them."""

    runs: list[str]
    gaps: list[Gap]

    def matches(self, prompt: str) -> bool:
        fillers = _fillers(self.runs, masked(prompt))
        return fillers is not None and all(map(Gap.allows, self.gaps, fillers))


def _fillers(runs: list[str], text: str) -> list[str] | None:
    fillers, position = [], 0
    for run in runs:
        found = text.find(f" {run} ", position)
        if found < 0:
            return None
        fillers.append(text[position:found].strip())
        position = found + len(run) + 1
    return [*fillers, text[position:].strip()]


def learn_templates(prompts: Iterable[str]) -> list[Template]:
    """One template for each agent, or version of an agent, among the prompts."""
    counts = Counter(map(masked, prompts))
    clusters: list[tuple[set[str], Counter[str]]] = []
    for text, times in counts.most_common():
        words = set(text.split())
        near = next((members for first, members in clusters if 2 * len(first & words) > len(first | words)), None)
        if near is not None:
            near[text] = times
        elif len(clusters) < MAX_TEMPLATES:
            clusters.append((words, Counter({text: times})))
    return [template for _, members in clusters for template in _templates(members)]


def _templates(texts: Counter[str]) -> list[Template]:
    runs = [run] if (run := next(iter(texts)).strip()) else []
    for text in texts:
        if _fillers(runs, text) is None:
            runs = _shared(runs, text)
    filled = {text: _fillers(runs, text) or [] for text in texts}
    gaps = []
    for position in range(len(runs) + 1):
        forms: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for text, times in texts.items():
            forms[filled[text][position]][text] = times
        longest = max(len(form.split()) for form in forms)
        if len(forms) > FEW:
            gaps.append(Gap(forms=None, words=longest + SLACK_WORDS))
        elif len(forms) > 1 and longest > FEW:
            # A sentence that comes and goes is a rule, and each version of the rules needs its own evidence.
            return [template for members in forms.values() for template in _templates(members)]
        else:
            gaps.append(Gap(forms=sorted(forms)))
    return [Template(runs=runs, gaps=gaps)]


def _shared(runs: list[str], text: str) -> list[str]:
    fixed = " \0 ".join(runs).split(" ")
    blocks = SequenceMatcher(None, fixed, text.split()).get_matching_blocks()
    # A word or two in common inside a changing part is chance.
    return [" ".join(fixed[start : start + size]) for start, _, size in blocks if size >= 3 or (size and not start)]
