"""Catalogues and learned usage, from files."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jevharness.errors import JevharnessError
from jevharness.retrieval.usage import Usage
from jevharness.runtime.json_files import read_values

USAGE_FILE = "usage.json"


def read_definitions(path: Path) -> Any:
    """A list of tools, an MCP tools/list result, or a tool a line."""
    values = [value for _, value in read_values(path, "Give a list of tools.")]
    if len(values) != 1:
        return values
    (found,) = values
    for wrapper in ("result", "tools"):
        if isinstance(found, dict):
            found = found.get(wrapper, found)
    return found if isinstance(found, list) else [found]


def read_usage(specialist: Path) -> Usage:
    try:
        return Usage.model_validate_json((specialist / USAGE_FILE).read_bytes())
    except (OSError, ValidationError):
        raise JevharnessError(
            f"{specialist} has no readable {USAGE_FILE}. "
            "Name the `model` folder that `jevharness train retriever` wrote."
        ) from None
