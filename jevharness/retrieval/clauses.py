"""Cutting a request into the things that it asks for."""

from __future__ import annotations

import re

from jevharness.retrieval.terms import has_terms, subjects

MIN_CONJUNCT = 2
"""Subjects on each side of a bare "and" for it to join two requests, rather than two words of one."""

_VERBS = frozenset(
    """add analyse analyze book build calculate cancel change check compare compute convert create delete determine
    download draw estimate export extract fetch find generate get give help identify list look make open plot predict
    provide put read recommend remove retrieve run save schedule search send set share show suggest summarise summarize
    take tell translate turn update upload verify write""".split()
)
_QUESTIONS = frozenset("what how which where when who is are".split())
_SEQUELS = frozenset("also then finally".split())
_OPENERS = _VERBS | _QUESTIONS | _SEQUELS | frozenset("please can could i we whether if any some".split())

_SENTENCE = re.compile(r"""[.!?;](?<!\b[A-Za-z]\.)(?<!\b[DM]r\.)["')]?\s+|[。！？；\n]""")
_JOINT = re.compile(
    r"(?:,? (?P<word>and|but|as well as|along with|after that|followed by)|,) (?=(?P<next>[^\W\d]+))"
    r"|然后|并且|同时|另外|そして|それから"
)
_FIRST_WORD = re.compile(r"\W*(?:\w+,\s)?(\w+)")
_POLITE = re.compile(r"[?？]|\b(?:please|can you|could you|also|need|want|like to)\b", re.IGNORECASE)


def sentences(text: str) -> list[str]:
    ends = [match.end() for match in _SENTENCE.finditer(text)]
    return [text[start:end] for start, end in zip([0, *ends], [*ends, len(text)], strict=True)]


def clauses(text: str) -> list[str]:
    """The parts of a text that say something, in order."""
    parts: list[str] = []
    for sentence in sentences(text):
        parts += filter(has_terms, _cut(sentence))
    return list(map(str.strip, parts))


def _cut(sentence: str) -> list[str]:
    parts = []
    start = 0
    for joint in _JOINT.finditer(sentence):
        before = sentence[start : joint.start()]
        if _divides(joint, before):
            parts.append(before)
            start = joint.end()
    return [*parts, sentence[start:]]


def _divides(joint: re.Match[str], before: str) -> bool:
    if not joint["next"]:
        return True
    following = joint["next"].lower()
    if not joint["word"]:
        return following in _VERBS or following in _SEQUELS
    if joint["word"] not in ("and", "but") or following in _OPENERS:
        return True
    # After a comma, "and" ends a list of details.
    if "," in before[-40:]:
        return False
    following = joint.string[joint.end() :][:200]
    return len(subjects(before)) >= MIN_CONJUNCT and len(subjects(following)) >= MIN_CONJUNCT


def asks(clause: str) -> bool:
    """Whether a clause is worded as a request, rather than as background."""
    first = _FIRST_WORD.match(clause)
    opener = first[1].lower() if first else ""
    return opener in _VERBS or opener in _QUESTIONS or opener in _SEQUELS or _POLITE.search(clause) is not None
