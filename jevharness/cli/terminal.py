"""Printing. Text from logs is shown as text: it cannot move the cursor or change colours."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(text: str = "", error: bool = False) -> None:
    click.echo(printable(text), err=error)


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [header]
    for row in rows:
        cells.append(list(map(_cell, row)))
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for row in cells:
        say("  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes each share of the work as it is done."""
    bar = click.progressbar(
        length=10**6, label=label, file=sys.stderr, hidden=not sys.stderr.isatty(), update_min_steps=5000
    )
    with bar:
        yield lambda share: bar.update(round(share * 10**6))
        bar.update(10**6)


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return printable(str(value))


def or_dash(value: object) -> str:
    return "-" if value is None else str(value)
