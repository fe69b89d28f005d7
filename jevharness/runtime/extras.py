"""What to say when an optional part is not installed."""

from __future__ import annotations

from importlib.util import find_spec
from typing import Literal

from jevharness.errors import JevharnessError

_RUNNING = ("torch", "transformers", "peft", "accelerate")
_MODULES = {"transformers": _RUNNING, "train": (*_RUNNING, "trl", "datasets", "sentence_transformers", "onnxscript")}


def needs(extra: str, purpose: str) -> str:
    """The project is not on PyPI, where its name could be anyone's."""
    return f"{purpose} needs an extra. In jevharness's folder, run: pip install '.[{extra}]'"


def require_extra(extra: Literal["transformers", "train"], purpose: str) -> None:
    """For those that bring PyTorch, without the seconds that importing it takes."""
    if not all(map(find_spec, _MODULES[extra])):
        raise JevharnessError(needs(extra, purpose))
