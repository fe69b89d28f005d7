"""Reads and edits jevharness.yaml, and explains what is wrong with it."""

from __future__ import annotations

import difflib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from jevharness.config import Config, OwnPoint, Points
from jevharness.errors import ConfigError

MAX_BYTES = 1_000_000

_CURES = {"alias": 'Put a pattern that starts with * in quotes, as in "*_get".', "'\\t'": "Indent with spaces."}

TEMPLATE = """\
# jevharness settings. This file is yours: `jevharness learn` changes only tools.read_only, and only when asked.
tools:
  read_only: []   # names or patterns of the tools that may be called without the LLM
points:
  tool: {mode: cascade, threshold: auto}   # mode: shadow only records what would have been done
  argument: {mode: cascade, threshold: auto}
calibration: {max_waste: 0.2, confidence: 0.9}
control: 0.05   # share of episodes left wholly to the LLM
"""


def load_config(source: Path | Mapping[str, Any]) -> Config:
    settings, origin = (_read(source), str(source)) if isinstance(source, Path) else (source, "config")
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise ConfigError(_explain(error.errors()[0], settings, origin)) from None


def with_read_only(path: Path, patterns: list[str]) -> str:
    """The text of the file, or of a new one, with `tools.read_only` set and all else kept."""
    settings = _read(path) if path.exists() else _yaml().load(TEMPLATE)
    # A file of comments alone loads as nothing, and would lose them.
    text = io.StringIO(path.read_text("utf-8-sig").rstrip() + "\n" if path.exists() and not settings else "")
    text.seek(0, io.SEEK_END)
    if not settings.get("tools"):
        settings["tools"] = {}
    current = settings["tools"].get("read_only")
    if not isinstance(current, list):
        current = settings["tools"]["read_only"] = _yaml().load("[]")
    for pattern in [pattern for pattern in current if pattern not in patterns]:
        del current[current.index(pattern)]
    current.extend([pattern for pattern in patterns if pattern not in current])
    _yaml().dump(settings, text)
    return text.getvalue()


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _read(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is over {MAX_BYTES:,} bytes, so it is not a jevharness configuration.")
        settings = _yaml().load(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cure = next((cure for sign, cure in _CURES.items() if sign in str(error.problem)), "Fix the YAML.")
        raise ConfigError(f"{path}:{mark.line + 1}: {error.problem}. {cure}") from None
    except (YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{path}: not readable as YAML: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
    return {} if settings is None else settings


def _explain(problem: Any, settings: Any, origin: str) -> str:
    node, line, known = settings, None, []
    section: Any = Config
    location, kind = problem["loc"], problem["type"]
    if location[:1] == ("points",) and location[1:2] and location[1] not in Points.model_fields and kind == "missing":
        location, kind = location[:2], "unknown_point"
    for key in location:
        known = list(getattr(section, "model_fields", ()))
        section = section.model_fields[key].annotation if key in known else OwnPoint if section is Points else None
        if isinstance(node, Mapping) and key in node:
            position = (getattr(getattr(node, "lc", None), "data", None) or {}).get(key)
            line, node = position[0] + 1 if position else line, node[key]
    where = f"{origin}:{line}" if line else origin
    name = ".".join(map(str, location))
    if kind in ("extra_forbidden", "invalid_key", "unknown_point"):
        close = difflib.get_close_matches(str(location[-1]), known, n=1)
        cure = f"Did you mean {close[0]}?" if close else f"Use {', '.join(known)}."
        own = " A point of your own needs a `question`." if kind == "unknown_point" else ""
        return f"{where}: {name} is not a setting. {cure}{own}"
    if kind == "model_type":
        keys = ", ".join(getattr(section, "model_fields", ()))
        return f"{where}: {name or 'the top level'} must hold `key: value` lines{keys and ': '}{keys}."
    given = problem["input"]
    shown = "" if isinstance(given, Mapping | list) else f"{given!r:.60} is not valid. "
    return f"{where}: {name}: {shown}{problem['msg'].removeprefix('Value error, ').replace('Input', 'It')}."
