"""Catalogues, labelled queries and learned usage, from files."""

from __future__ import annotations

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from jevharness.errors import JevharnessError
from jevharness.retrieval.usage import Usage

USAGE = "usage.json"


def read_records(path: Path, cure: str) -> dict[str, Any]:
    """The values in a JSON or JSON Lines file, gzipped or not, by where each stands."""
    content, where = path.read_bytes(), str(path)
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
        text = content.decode(json.detect_encoding(content))
        try:
            whole = json.loads(text.strip() or "[]")
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            records = {}
            for number, line in enumerate(text.split("\n"), 1):
                if line.strip():
                    where = f"{path}:{number}"
                    records[where] = json.loads(line)
            return records
    except json.JSONDecodeError as error:
        place = f"{path}:{error.lineno}" if where == str(path) else where
        raise JevharnessError(f"{place} is neither JSON nor JSON Lines ({error.msg}). {cure}") from None
    except (ValueError, EOFError, RecursionError, zlib.error) as error:
        raise JevharnessError(f"{where} is neither JSON nor JSON Lines ({error}). {cure}") from None
    return {f"{path}[{n}]": each for n, each in enumerate(whole)} if isinstance(whole, list) else {where: whole}


def read_definitions(path: Path) -> Any:
    """A list of tools, an MCP tools/list result, or a tool a line."""
    records = read_records(path, "Give a list of tools.")
    found = records.get(str(path), list(records.values()))
    for wrapper in ("result", "tools"):
        found = found.get(wrapper, found) if isinstance(found, dict) else found
    return [found] if isinstance(found, dict) else found


def read_usage(specialist: Path) -> Usage:
    try:
        return Usage.model_validate_json((specialist / USAGE).read_bytes())
    except (OSError, ValidationError):
        raise JevharnessError(
            f"{specialist} has no readable {USAGE}. Name the `model` folder that `jevharness train retriever` wrote."
        ) from None
