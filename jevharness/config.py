"""The settings in jevharness.yaml."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from jevharness.conversation import digest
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


def split_patterns(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _names(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return [name for item in items for name in split_patterns(item)]
    return value


def _threshold(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    if value != "auto":
        raise ValueError("Use auto, or a number from 0 to 1")
    return None


Names = Annotated[list[str], BeforeValidator(_names)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _yes_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and not isinstance(cls.model_fields[str(info.field_name)].default, bool):
            raise ValueError("This is not a yes-or-no setting")
        return value

    @model_validator(mode="before")
    @classmethod
    def _blank_is_default(cls, given: Any) -> Any:
        """A key whose lines are all commented out reads as null."""
        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class Tools(Section):
    read_only: Names = []
    local_writes: Names = []

    @model_validator(mode="after")
    def _no_writes(self) -> Tools:
        if self.local_writes:
            raise ValueError("This version calls only read-only tools locally. Leave local_writes empty")
        return self

    def permitted(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(name for name in names if any(fnmatchcase(name, pattern) for pattern in self.read_only))


class Point(Section):
    mode: Literal["cascade", "shadow"] = "cascade"
    threshold: Annotated[float | None, BeforeValidator(_threshold)] = None
    """None takes the calibrated one."""


class Points(Section):
    tool: Point = Point()
    argument: Point = Point()


class Calibration(Section):
    max_waste: float = Field(default=0.2, gt=0, lt=1)
    confidence: float = Field(default=0.9, gt=0.5, lt=1)

    @property
    def risk(self) -> float:
        return round(1 - self.confidence, 9)


class Limits(Section):
    local_steps: int = Field(default=8, ge=0)
    deadline_ms: float = Field(default=250, gt=0)


class Providers(Section):
    allow: Annotated[list[Literal["claude_manual_thinking", "gemini_on_vertex"]], BeforeValidator(_names)] = []


class Retrieval(Section):
    max_tools: int | None = Field(default=None, ge=1)
    mode: Literal["narrow", "shadow"] = "narrow"
    pinned: Names = []
    embeddings: bool | str = True


class Config(Section):
    tools: Tools = Tools()
    points: Points = Points()
    calibration: Calibration = Calibration()
    control: float = Field(default=0.05, ge=0, le=1)
    limits: Limits = Limits()
    providers: Providers = Providers()
    retrieval: Retrieval = Retrieval()

    @cached_property
    def hash(self) -> str:
        return digest(self.model_dump_json())[:12]

    @property
    def shadow(self) -> bool:
        return "shadow" in (self.points.tool.mode, self.points.argument.mode)


def switch() -> str:
    """The JEVHARNESS variable: "off", "shadow" or "". It overrides every setting."""
    value = os.environ.get("JEVHARNESS", "").strip().lower()
    if value not in ("", "on", "off", "shadow"):
        raise ConfigError(f"JEVHARNESS={value!r} is not a setting. Use off or shadow, or unset it.")
    return "" if value == "on" else value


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
    node, line, section, known = settings, None, Config, []
    for key in problem["loc"]:
        known = list(getattr(section, "model_fields", ()))
        section = section.model_fields[key].annotation if key in known else None  # type: ignore[assignment]
        if isinstance(node, Mapping) and key in node:
            position = (getattr(getattr(node, "lc", None), "data", None) or {}).get(key)
            line, node = position[0] + 1 if position else line, node[key]
    where = f"{origin}:{line}" if line else origin
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] in ("extra_forbidden", "invalid_key"):
        close = difflib.get_close_matches(str(problem["loc"][-1]), known, n=1)
        cure = f"Did you mean {close[0]}?" if close else f"Use {', '.join(known)}."
        return f"{where}: {name} is not a setting. {cure}"
    if problem["type"] == "model_type":
        return f"{where}: {name or 'the top level'} must hold `key: value` lines: {', '.join(section.model_fields)}."
    given = problem["input"]
    shown = "" if isinstance(given, Mapping | list) else f"{given!r:.60} is not valid. "
    return f"{where}: {name}: {shown}{problem['msg'].removeprefix('Value error, ').replace('Input', 'It')}."
