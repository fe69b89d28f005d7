"""A question as tokens, with a single-token code for each option. Training and serving both use this."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from string import ascii_uppercase
from typing import Any, NamedTuple

from jevharness.deciders.question import Question
from jevharness.deciders.shortlist import shortlisted
from jevharness.runtime.pretrained import ModelError, Pretrained

LAYOUT = 1
"""Part of a decider's signature. Raise it with any change to the wording, which adapters were trained on."""
MAX_TOKENS = 8192
MIN_TOKENS = 256
MAX_OPTIONS = 255

_PLACE = "JEVHARNESSCONTENT"
_CUE = "Answer:"
_NOTE_LENGTHS = (600, 200, 60, 0)
_NAME_LENGTH = 200


class TokenizedPrompt(NamedTuple):
    tokens: list[int]
    options: list[str]
    """Those that were kept, in the order in which they are listed."""
    codes: list[int]
    """The token that answers with each."""


class PromptWriter:
    def __init__(self, pretrained: Pretrained, max_tokens: int = MAX_TOKENS, max_options: int = MAX_OPTIONS) -> None:
        model, tokenizer = pretrained
        # The rules and the list of options recur in every question of an agent.
        self._encode = lru_cache(maxsize=64)(_plain_encoder(tokenizer))
        self._head, self._tail = _frame(tokenizer)
        self._codes = _codes(self._encode, tokenizer.unk_token_id)[:max_options]
        window = getattr(model.config.get_text_config(), "max_position_embeddings", None) or max_tokens
        self._room = min(max_tokens, window) - len(self._head) - len(self._tail)
        if len(self._codes) < 2 or self._room < MIN_TOKENS // 2:
            raise ModelError("This model has no single tokens for A and B, or takes too few tokens. Use another.")

    def write(self, question: Question, orders: Callable[[list[str]], Iterable[list[str]]]) -> list[TokenizedPrompt]:
        """A prompt for each of the orders that `orders` makes of the options that fit."""
        fitted = self._fitted(question)
        # What recurs goes first, where it is cached. Described options are a catalogue; bare ones come from the state.
        catalogue = any(question.options.values())
        return [self._prompt(fitted, order, catalogue) for order in orders(list(fitted.options))]

    def _fitted(self, question: Question) -> Question:
        """With no more options than there are codes, in half of the room. Descriptions are cut before options are."""
        question = shortlisted(question, len(self._codes))
        while True:
            for length in _NOTE_LENGTHS:
                cut = replace(question, options={name: note[:length] for name, note in question.options.items()})
                if len(self._listing(cut, list(cut.options))) <= self._room // 2:
                    return cut
            if len(question.options) <= 2:
                return cut
            question = shortlisted(question, max(2, len(question.options) * 2 // 3))

    def _prompt(self, question: Question, order: list[str], catalogue: bool) -> TokenizedPrompt:
        listing = self._cut(self._listing(question, order), self._room * 5 // 8)
        asking = self._cut(self._encode(f"{question.text} Answer with the option's code."), self._room // 8)
        left = self._room - len(listing) - len(asking)
        if question.rules:
            rules = self._cut(self._encode(f"The agent's rules:\n{question.rules}\n\n"), left * 2 // 3)
        else:
            rules = []
        state = self._cut(self._encode(f"State:\n{question.state}\n\n"), left - len(rules))
        middle = listing + state if catalogue else state + listing
        codes = [token for _, token in self._codes[: len(order)]]
        return TokenizedPrompt([*self._head, *rules, *middle, *asking, *self._tail], order, codes)

    def _listing(self, question: Question, order: Sequence[str]) -> list[int]:
        lines = []
        for (code, _), name in zip(self._codes, order, strict=False):
            line = f"- {code}: {name[:_NAME_LENGTH]}"
            if note := question.options[name]:
                line += f" ({note})"
            lines.append(" ".join(line.split()))
        return self._encode("\n".join(["Options:", *lines, "\n"]))

    def _cut(self, tokens: list[int], most: int) -> list[int]:
        """The goal is at the start and the latest events are at the end."""
        if len(tokens) <= most:
            return tokens
        gap = self._encode(" ...")
        start = most // 4
        return [*tokens[:start], *gap, *tokens[len(tokens) - (most - start - len(gap)) :]]


def rotations(options: Sequence[str], count: int) -> list[list[str]]:
    """Evenly spaced. With as many as there are options, each option stands in each place once."""
    count = min(count, len(options))
    starts = (number * len(options) // count for number in range(count))
    return [[*options[start:], *options[:start]] for start in starts]


def _plain_encoder(tokenizer: Any) -> Callable[[str], list[int]]:
    """Text that spells a control token, such as the end of a turn, must stay text."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is not None:
        # `split_special_tokens` would miss those that are not marked as special, such as Qwen's <think>.
        layout = json.loads(backend.to_str())
        added = [token for token in layout["added_tokens"] if not token["special"] and token["content"].isspace()]
        in_place = [token for token in added if token["content"] in layout["model"]["vocab"]]
        backend = backend.from_str(json.dumps(layout | {"added_tokens": in_place, "truncation": None, "padding": None}))

    def encode(text: str) -> list[int]:
        text = text.encode(errors="replace").decode()
        if backend is None:
            return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
        return list(backend.encode(text, add_special_tokens=False).ids)

    return encode


def _frame(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The tokens before and after the question."""
    if tokenizer.chat_template:
        turn = [{"role": "user", "content": _PLACE}]
        text = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True, enable_thinking=False)
    else:
        text = f"{tokenizer.bos_token or ''}{_PLACE}\n"
    head, _, tail = text.partition(_PLACE)
    return tokenizer.encode(head, add_special_tokens=False), tokenizer.encode(tail + _CUE, add_special_tokens=False)


def _codes(encode: Callable[[str], list[int]], unknown: int | None) -> list[tuple[str, int]]:
    """A to Z, then the pairs of capitals, where the tokenizer has one token for them after the cue."""
    cue = encode(_CUE)
    found: dict[int, str] = {}
    for code in (*ascii_uppercase, *map("".join, product(ascii_uppercase, repeat=2))):
        *before, token = encode(f"{_CUE} {code}")
        if before == cue and token != unknown:
            found.setdefault(token, code)
    return [(code, token) for token, code in found.items()]
