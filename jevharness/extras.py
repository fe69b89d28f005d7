"""The extras that bring PyTorch. Checking for one imports nothing."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Literal

from jevharness.errors import JevharnessError

_RUNNING = ("torch", "transformers", "peft", "accelerate")
_MODULES = {"transformers": _RUNNING, "train": (*_RUNNING, "trl", "datasets", "sentence_transformers", "onnxscript")}


def require_extra(extra: Literal["transformers", "train"], purpose: str) -> None:
    if not all(map(find_spec, _MODULES[extra])):
        raise JevharnessError(f"{purpose} needs an extra. In jevharness's folder, run: pip install '.[{extra}]'")
