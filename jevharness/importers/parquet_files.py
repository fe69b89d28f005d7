"""The rows of a Parquet file, a few at a time."""

from __future__ import annotations

import math
import shutil
import tempfile
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Any

from jevharness.importers.rows import field_name, records_of
from jevharness.importers.source import UnreadableFile
from jevharness.runtime.extras import needs
from jevharness.runtime.json_files import MAX_RECORD, TOO_BIG, BrokenRecord, Record, RecordLayout, RewindableStream

PARQUET_MAGIC = b"PAR1"
BATCH_ROWS = 32
BUFFER = 1 << 20
"""Without one, all of a row group is read at once."""


def parquet_records(stream: RewindableStream, layout: RecordLayout) -> Iterator[Record | BrokenRecord]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise UnreadableFile(needs("parquet", "Parquet")) from None

    number = 1
    # Parquet's index is at its end, and a pipe or a gzip cannot seek.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        try:
            table = pyarrow.parquet.ParquetFile(copy, buffer_size=BUFFER, pre_buffer=False)
            names = [*map(field_name, table.schema_arrow.names)]
            for batch in table.iter_batches(BATCH_ROWS, use_threads=False):
                for row in zip(*map(_values, batch.columns), strict=True):
                    yield from _in_row(names, row, f", row {number}", layout)
                    number += 1
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0].rstrip(".")
            yield BrokenRecord(f", from row {number} on", f"the Parquet is cut off or damaged ({cause})")


def _values(column: Any) -> Any:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):
        # Python's times have no nanoseconds.
        column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    return column.to_pylist(maps_as_pydicts="lossy")


def _in_row(names: list[str], row: tuple[Any, ...], where: str, layout: RecordLayout) -> list[Record | BrokenRecord]:
    if sum(len(cell) for cell in row if isinstance(cell, str | bytes)) > MAX_RECORD:
        return [BrokenRecord(where, TOO_BIG)]
    return records_of(zip(names, map(_as_json, row), strict=True), where, layout)


def _as_json(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        # A struct has every field that any row has.
        return {str(key): _as_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [*map(_as_json, value)]
    if isinstance(value, float | Decimal):
        return None if math.isnan(value) else float(value)
    if isinstance(value, bytes):
        return _text_or_hex(value)
    return value.isoformat() if isinstance(value, date) else str(value)


def _text_or_hex(value: bytes) -> str:
    """Some writers mark text as bytes. Real bytes are ids."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()
