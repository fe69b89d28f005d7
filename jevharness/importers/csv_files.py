"""The rows of a CSV file, as tracing tools export them and spreadsheets save them again."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from jevharness.importers.rows import CONTENT, field_name, records_of
from jevharness.runtime.json_files import MAX_RECORD, BrokenRecord, Record, RecordLayout, RewindableStream

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20
MAX_HEADER = 1 << 16

_JSON_LINE = re.compile(r'\s*\[*\s*\{\s*"[^"]')
"""In a cell, the quote would be doubled."""
_NAME = re.compile(r'[^{}\[\]"\ufffd\x00]{0,200}')
_NULLS = frozenset({"null", "NULL", r"\N"})
_WORDS = {"true": True, "false": False, "none": None, "nan": None, "nat": None, "n/a": None, "#n/a": None, "na": None}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,18})(\.[0-9]+)?")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


class Header(NamedTuple):
    line: int
    delimiter: str
    columns: list[str]


def find_header(opening: bytes) -> Header | None:
    """The widest row of names among the first lines. None unless the file is a table."""
    text = opening[:MAX_HEADER].decode(errors="replace")
    lines = re.split(r"\r\n|\r|\n", text)[:MAX_TITLE_LINES]
    if text.lstrip().startswith(("{", "[")) or any(map(_JSON_LINE.match, lines)):
        return None
    headers = []
    for number, line in enumerate(lines, 1):
        for delimiter in DELIMITERS:
            columns = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if all(map(_NAME.fullmatch, columns)):
                headers.append(Header(number, delimiter, [*map(field_name, columns)]))
    best = max(headers, key=_fitness, default=None)
    # Any line of prose is one column, so that alone shows no table.
    has_json_cells = any(line.startswith(('"[', '"{')) for line in lines)
    return best if best and (has_json_cells or _fitness(best) > (False, 1)) else None


def _fitness(header: Header) -> tuple[bool, int]:
    has_content = any(name.partition(".")[0] in CONTENT for name in header.columns)
    return has_content, sum(map(bool, header.columns))


def csv_records(stream: RewindableStream, header: Header, layout: RecordLayout) -> Iterator[Record | BrokenRecord]:
    csv.field_size_limit(MAX_RECORD)
    text = io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", newline="")
    lines = iter(partial(text.readline, MAX_RECORD), "")
    for _ in range(header.line):
        next(lines, "")
    rows = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        where = f":{header.line + rows.line_num + 1}"
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            yield BrokenRecord(where, f"the row is cut off or not CSV ({error})")
        else:
            yield from _in_row(row, header.columns, where, layout)


def _in_row(row: list[str], columns: list[str], where: str, layout: RecordLayout) -> list[Record | BrokenRecord]:
    if any(cell.strip() for cell in row[len(columns) :]):
        return [BrokenRecord(where, f"the row has {len(row)} cells, and the header {len(columns)}")]
    if any(not cell.isascii() and _NOT_UTF8.search(cell) for cell in row):
        return [BrokenRecord(where, "the row is not UTF-8 text. Save the file as CSV UTF-8")]
    # A spreadsheet leaves out the empty cells that end a row.
    cells = list(zip(columns, row, strict=False))
    # Exports that were joined repeat their header.
    if all(len(cell) < MAX_HEADER and field_name(cell.lstrip("\ufeff")) == name for name, cell in cells):
        return []
    return records_of(((name, _typed(name, cell)) for name, cell in cells), where, layout)


def _typed(name: str, cell: str) -> Any:
    """CSV has only text. A reply that reads "None" or "42" stays so."""
    bare = cell.strip()
    if not bare or bare in _NULLS:
        return None
    if name.partition(".")[0] in CONTENT:
        return cell
    if number := _NUMBER.fullmatch(bare):
        # Task 1.10 is not task 1.1.
        value = float(bare) if number[1] else int(bare)
        return value if str(value) == bare else bare
    return _WORDS.get(bare.lower(), bare)
