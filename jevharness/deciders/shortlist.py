"""Cuts a question down to as many options as a decider takes."""

from __future__ import annotations

import re
from dataclasses import replace

from jevharness.deciders.question import NONE, Question


def shortlisted(question: Question, most: int) -> Question:
    """The options that share most words with the state, in their own order."""
    if len(question.options) <= most:
        return question
    said = set(re.findall(r"[^\W_]+", question.state.lower()))

    def fit(option: str) -> float:
        name = _words(option)
        note = _words(question.options[option])
        if option == NONE:
            return float("inf")
        return len(name & said) / (len(name) or 1) + len(note & said) / (len(note) + 3)

    kept = set(sorted(question.options, key=fit, reverse=True)[:most])
    return replace(question, options={option: note for option, note in question.options.items() if option in kept})


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.lower()))
