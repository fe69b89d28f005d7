"""The settings in jevharness.yaml."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from jevharness.conversation import digest
from jevharness.errors import ConfigError


def split_patterns(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _names(value: Any) -> Any:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(item, str) for item in items):
        return split_patterns(" ".join(items))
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
    def _is_a_value(cls, value: Any, info: ValidationInfo) -> Any:
        setting = cls.model_fields[str(info.field_name)]
        if value is None and setting.default is not None:
            raise ValueError("It is empty. Give it a value, or delete the line")
        if isinstance(value, bool) and not isinstance(setting.default, bool) and setting.annotation != bool | None:
            raise ValueError("This is not a yes-or-no setting")
        return value

    @model_validator(mode="before")
    @classmethod
    def _blank_is_default(cls, given: Any) -> Any:
        """A section or list whose lines are all commented out reads as null."""
        if not isinstance(given, Mapping):
            return given
        return {key: value for key, value in given.items() if value is not None or not cls._may_be_blank(key)}

    @classmethod
    def _may_be_blank(cls, key: str) -> bool:
        if key not in cls.model_fields:
            return False
        return isinstance(cls.model_fields[key].default, BaseModel | list | dict | None)


class Tools(Section):
    read_only: Names = []
    local_writes: Names = []

    @field_validator("local_writes")
    @classmethod
    def _exact_names(cls, names: list[str]) -> list[str]:
        if patterns := [name for name in names if set(name) & set("*?[")]:
            raise ValueError(f"{patterns[0]} is a pattern. Name each tool that may write without the LLM")
        return names

    def permitted(self, names: Iterable[str]) -> frozenset[str]:
        return frozenset(filter(self._is_read_only, names))

    def _is_read_only(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.read_only)


Mode = Literal["replace", "cascade", "assist", "guard", "trigger", "shadow"]
LEARNED = "learned"


def chain_of(decider: str) -> list[str]:
    return [name.strip() for name in decider.split(",")]


def _chain(value: Any) -> str:
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        text = ",".join(value)
    else:
        text = value
    names = chain_of(text) if isinstance(text, str) else [""]
    if not all(names) or len(set(names)) < len(names):
        raise ValueError("Name a decider, or list several different ones to be asked in turn")
    return ",".join(names)


class Point(Section):
    mode: Mode = "shadow"
    threshold: Annotated[float | None, BeforeValidator(_threshold)] = None
    """None takes the calibrated one."""
    candidates: int = Field(default=3, ge=1)
    decider: Annotated[str, BeforeValidator(_chain)] = LEARNED
    """A name, or those of a chain with commas between them."""
    question: str = ""
    """Replaces the point's own wording, for deciders that read it."""

    @property
    def override(self) -> float | None:
        """The threshold, where it does not come from calibration."""
        return 0.0 if self.mode == "replace" else self.threshold


class ToolPoint(Point):
    mode: Literal["replace", "cascade", "assist", "guard", "shadow"] = "cascade"
    force: bool = False


class ArgumentPoint(Point):
    mode: Literal["replace", "cascade", "guard", "shadow"] = "cascade"


class ActionPoint(Point):
    mode: Literal["replace", "cascade", "assist", "shadow"] = "shadow"


class TerminatePoint(Point):
    mode: Literal["replace", "cascade", "guard", "shadow"] = "shadow"


class RoutePoint(Point):
    mode: Literal["cascade", "shadow"] = "shadow"
    cheap_model: str = ""
    sample: float = Field(default=0.1, ge=0, le=1)


class TriggerPoint(Point):
    mode: Literal["trigger", "shadow"] = "shadow"


class MemoryReadPoint(Point):
    mode: Literal["trigger", "assist", "shadow"] = "shadow"


class OwnPoint(Point):
    question: str


class Points(Section):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, OwnPoint] = Field(init=False)

    tool: ToolPoint = ToolPoint()
    argument: ArgumentPoint = ArgumentPoint()
    action: ActionPoint = ActionPoint()
    terminate: TerminatePoint = TerminatePoint()
    route: RoutePoint = RoutePoint()
    reflect: TriggerPoint = TriggerPoint()
    memory_write: TriggerPoint = TriggerPoint()
    memory_read: MemoryReadPoint = MemoryReadPoint()

    @property
    def overrides(self) -> tuple[float | None, float | None]:
        """The tool's and the argument's thresholds where they do not come from calibration."""
        return self.tool.override, self.argument.override

    @property
    def delegate(self) -> bool:
        """Whether a whole call may be made locally. A guard or a shortlist leaves the call to the LLM."""
        return {self.tool.mode, self.argument.mode} <= {"cascade", "replace"}

    @cached_property
    def by_name(self) -> dict[str, Point]:
        return {name: getattr(self, name) for name in Points.model_fields} | self.__pydantic_extra__


class Backend(Section):
    """A decider other than the learned one. Further keys are those of its type."""

    model_config = ConfigDict(extra="allow")

    type: str = ""
    """By default, the decider's name."""
    deadline_ms: float = Field(default=1500, gt=0)
    fit_temperature: bool | None = None
    """By default, only for a model that runs in this process."""


class Calibration(Section):
    rule: Literal["bound", "cost_benefit"] = "bound"
    max_waste: float = Field(default=0.2, gt=0, lt=1)
    max_error: float = Field(default=0.05, gt=0, lt=1)
    max_write_error: float = Field(default=0.01, gt=0, lt=1)
    confidence: float = Field(default=0.9, gt=0.5, lt=1)
    call_cost: float = Field(default=0.01, ge=0)
    error_cost: float | None = Field(default=None, gt=0)
    """None estimates it from recorded outcomes."""

    @property
    def risk(self) -> float:
        return round(1 - self.confidence, 9)


class Limits(Section):
    local_steps: int = Field(default=8, ge=0)
    deadline_ms: float = Field(default=250, gt=0)
    retries: int = Field(default=1, ge=0, le=4)


class ProviderSettings(Section):
    allow: Annotated[list[Literal["claude_manual_thinking", "gemini_on_vertex"]], BeforeValidator(_names)] = []
    harmless: Names = []


MaxTools = int | Literal["auto"] | None


def _max_tools(value: Any) -> Any:
    if value is None or value == "auto":
        return value
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and int(value) == float(value) >= 1:
            return int(value)
    raise ValueError("Use auto, or a whole number from 1 up")


class Retrieval(Section):
    max_tools: Annotated[MaxTools, BeforeValidator(_max_tools)] = None
    mode: Literal["narrow", "shadow"] = "narrow"
    pinned: Names = []
    embeddings: bool | str = True


class Price(Section):
    """Dollars for a million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class JournalSettings(Section):
    url: str = Field(default="", exclude=True, repr=False)
    retention_days: float = Field(default=90, ge=0)
    """0 keeps everything."""
    redact: str = ""


class Config(Section):
    tools: Tools = Tools()
    points: Points = Points()
    calibration: Calibration = Calibration()
    control: float = Field(default=0.05, ge=0, le=1)
    limits: Limits = Limits()
    providers: ProviderSettings = ProviderSettings()
    retrieval: Retrieval = Retrieval()
    journal: JournalSettings = JournalSettings()
    deciders: dict[str, Backend] = {}
    prices: dict[str, Price] = {}
    conversations_per_hour: float | None = Field(default=None, ge=0)
    """None takes it from the times in the logs."""

    @cached_property
    def hash(self) -> str:
        return digest(self.model_dump_json())[:12]

    def with_tools(self, tools: Tools) -> Config:
        return self._with("tools", tools)

    def with_waste_under(self, most: float | None) -> Config:
        if most is None or most >= self.calibration.max_waste:
            return self
        return self._with("calibration", self.calibration.model_copy(update={"max_waste": most}))

    def _with(self, name: str, section: Section) -> Config:
        changed = self.model_copy(update={name: section})
        vars(changed).pop("hash", None)
        return changed

    @property
    def shadow(self) -> bool:
        return not self.points.delegate


def switch() -> str:
    """The JEVHARNESS variable: "off", "shadow" or "". It overrides every setting."""
    value = os.environ.get("JEVHARNESS", "").strip().lower()
    if value not in ("", "on", "off", "shadow"):
        raise ConfigError(f"JEVHARNESS={value!r} is not a setting. Use off or shadow, or unset it.")
    return "" if value == "on" else value
