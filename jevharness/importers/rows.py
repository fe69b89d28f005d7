"""A table's row as the record that it would be in JSON."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from jevharness.conversation import Json
from jevharness.errors import WireError
from jevharness.runtime.json_files import BrokenRecord, Record, RecordLayout

SPREADSHEET_CELL = 32_767
"""The characters that a spreadsheet keeps of a cell."""
MAX_REPR = 4_000_000
"""Python's parser takes a hundred times the memory of its text."""

CONTENT = frozenset(
    """messages message input inputs output outputs request response request_body response_body tools functions extra
    metadata modelParameters model_parameters attributes span_data payload traj history""".split()
)
"""Without one of these, a row would be read as another conversation. Other columns may hold anything."""

_CAMEL_CASE = """traceId spanId startTime endTime startTimeUnixNano endTimeUnixNano modelParameters usageDetails
    providedModelName requestId requestBody responseBody sessionId parentId parentUuid""".split()
_SPELLINGS = {name.lower(): name for name in _CAMEL_CASE}
_OPENS_AS_DATA = re.compile(r"""[\s\[]*\{\s*["']""")


def field_name(column: str) -> str:
    """Warehouses and spreadsheets spell `trace_id` as TRACE_ID, TraceId or Trace ID."""
    name = column.strip()
    if name.lower() in _SPELLINGS:
        return _SPELLINGS[name.lower()]
    if not name[:1].isupper():
        return name
    return re.sub(r"(?<=[a-z])(?=[A-Z])|\s+", "_", name).lower()


def records_of(cells: Iterable[tuple[str, Any]], where: str, layout: RecordLayout) -> list[Record | BrokenRecord]:
    """Each cell comes with its field's name. An empty one is a field that the record lacks."""
    fields: Json = {}
    try:
        for name, cell in cells:
            if name and cell is not None and cell != "":
                _put(fields, name, _parsed(name, cell) if isinstance(cell, str) else cell)
        return [Record(where, *pair) for pair in layout.unwrap(fields, {})] if fields else []
    except WireError as error:
        return [BrokenRecord(where, str(error))]
    except RecursionError:
        return [BrokenRecord(where, "a cell is nested too deeply")]


def _put(fields: Json, name: str, value: Any) -> None:
    """Data frames flatten an object into columns such as `inputs.messages`. The dots of a span's attributes stay."""
    *parents, last = [name] if name.startswith("attributes.") else name.split(".")
    for parent in parents:
        fields = fields.setdefault(parent, {})
        if not isinstance(fields, dict):
            return
    fields[last] = value


def _parsed(name: str, text: str) -> Any:
    """JSON, or the Python repr that a data frame writes. Other text stays as it is."""
    # A list that was flattened holds only text, such as a message whose content happens to be JSON.
    if text.lstrip()[:1] not in ("{", "[", '"') or any(map(str.isdigit, name.split("."))):
        return text
    with suppress(ValueError):
        return json.loads(text)
    if not _OPENS_AS_DATA.match(text):
        return text
    with suppress(ValueError, TypeError, SyntaxError, MemoryError):
        return _from_repr(text)
    if name.partition(".")[0] not in CONTENT:
        return text
    if len(text) == SPREADSHEET_CELL:
        raise WireError(f"a spreadsheet cut {name!r} at {SPREADSHEET_CELL:,} characters. Use the export as it came")
    raise WireError(f"the cell in {name!r} is cut off or not JSON")


def _from_repr(text: str) -> Any:
    if len(text) > MAX_REPR:
        raise ValueError("too long")
    with warnings.catch_warnings(action="ignore"):
        literal = ast.literal_eval(text.strip())
    return json.loads(json.dumps(literal))
