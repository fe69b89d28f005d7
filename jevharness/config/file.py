"""Reads and edits jevharness.yaml, and explains what is wrong with it."""

from __future__ import annotations

import difflib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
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


class Layer(NamedTuple):
    """Settings from one source."""

    settings: Any
    origin: str = "config"

    def only(self, section: str) -> Layer:
        if not isinstance(self.settings, Mapping):
            return self
        return Layer({section: self.settings.get(section)}, self.origin)

    def depth(self, location: Sequence[object]) -> int:
        """How many keys of this path it holds."""
        node = self.settings
        for depth, key in enumerate(location):
            if not isinstance(node, Mapping) or key not in node:
                return depth
            node = node[key]
        return len(location)


def read_layer(path: Path) -> Layer:
    return Layer(_read(path), str(path))


def load_config(source: Path | Mapping[str, Any]) -> Config:
    return merge_layers([read_layer(source) if isinstance(source, Path) else Layer(source)])


def merge_layers(layers: Sequence[Layer]) -> Config:
    """Each layer overrides only its own keys, at any depth."""
    settings: Any = {}
    for layer in layers:
        if not isinstance(layer.settings, Mapping):
            raise ConfigError(f"{layer.origin}: the top level must hold `key: value` lines.")
        settings = _merged(settings, layer.settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        culprit = max(reversed(layers), key=lambda layer: layer.depth(problem["loc"]))
        raise ConfigError(_explain(problem, culprit)) from None


def _merged(under: Any, over: Any) -> Any:
    if not isinstance(under, Mapping):
        return over
    if over is None:
        return under
    if not isinstance(over, Mapping):
        return over
    merged = dict(under)
    for key, value in over.items():
        merged[key] = _merged(under.get(key), value)
    return merged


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


def write_settings(path: Path, settings: Mapping[str, Any]) -> None:
    _yaml().dump(settings, path)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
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


def _explain(problem: Any, layer: Layer) -> str:
    location = problem["loc"]
    is_own_point = len(location) > 1 and location[0] == "points" and location[1] not in Points.model_fields
    if is_own_point and problem["type"] == "missing":
        return _explain_unknown(location[:2], layer) + " A point of your own needs a `question`."
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        return _explain_unknown(location, layer)
    subject = _subject(location, layer)
    if problem["type"] == "model_type":
        if keys := _keys_of(location):
            return f"{subject} must hold `key: value` lines: {', '.join(keys)}."
        return f"{subject} must hold `key: value` lines."
    reason = problem["msg"].removeprefix("Value error, ").replace("Input", "It")
    if isinstance(problem["input"], Mapping | list | None):
        return f"{subject}: {reason}."
    return f"{subject}: {problem['input']!r:.60} is not valid. {reason}."


def _explain_unknown(location: Sequence[Any], layer: Layer) -> str:
    known = _keys_of(location[:-1])
    cure = f"Use {', '.join(known)}."
    if close := difflib.get_close_matches(str(location[-1]), known, n=1):
        cure = f"Did you mean {close[0]}?"
    return f"{_subject(location, layer)} is not a setting. {cure}"


def _subject(location: Sequence[Any], layer: Layer) -> str:
    """The file, the line and the setting's name."""
    where = layer.origin
    node = layer.settings
    for key in location[: layer.depth(location)]:
        if isinstance(node, CommentedMap) and key in (node.lc.data or {}):
            where = f"{layer.origin}:{node.lc.data[key][0] + 1}"
        node = node[key]
    return f"{where}: {'.'.join(map(str, location))}"


def _keys_of(location: Sequence[Any]) -> list[str]:
    section: Any = Config
    for key in location:
        if key in getattr(section, "model_fields", ()):
            section = section.model_fields[key].annotation
        elif section is Points:
            section = OwnPoint
        else:
            return []
    return list(getattr(section, "model_fields", ()))
