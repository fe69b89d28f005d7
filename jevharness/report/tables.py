"""A benchmark's results as one HTML page of tables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from jevharness.report.rendering import render


def write_tables(
    path: Path, title: str, notes: Sequence[str], tables: Mapping[str, Sequence[Mapping[str, object]]]
) -> None:
    """`tables` holds each table's rows, by heading."""
    laid_out = {heading: lay_out(rows) for heading, rows in tables.items() if rows}
    render(path, "tables.html", title=title, notes=notes, tables=laid_out)


def lay_out(rows: Sequence[Mapping[str, object]]) -> tuple[list[str], list[list[str]]]:
    """The header and the cells, with a column for every key of any row."""
    keys = list(dict.fromkeys(chain.from_iterable(rows)))
    names = [key.replace("_", " ").replace("llm", "LLM") for key in keys]
    header = [name[:1].upper() + name[1:] for name in names]
    cells = []
    for row in rows:
        cells.append([_cell(row.get(key)) for key in keys])
    return header, cells


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None:
        return "-"
    if isinstance(value, int | float):
        return f"{value:,}"
    return str(value)
