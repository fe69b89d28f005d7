"""Causal language models from a hub or a folder: safetensors only, and never a model's own code."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jevharness.errors import JevharnessError

DEFAULT_BASE = "Qwen/Qwen3-4B-Instruct-2507"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

Precision = Literal["auto", "float32", "bfloat16", "float16"]

_FILES = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]
_loading = threading.Lock()
"""transformers patches its own classes while it loads, so two loads at once leave weights at random."""


class ModelError(JevharnessError):
    """A pretrained model cannot be used."""


class Pretrained(NamedTuple):
    model: Any
    tokenizer: Any


class ModelFiles(NamedTuple):
    """Where a model's files lie on this machine."""

    base: Path
    adapter: Path | None


def locate(model: str, adapter: str | None = None) -> ModelFiles:
    """Downloads what is named and not here yet. An adapter given as `model` brings the base that it names."""
    folder = _folder(model)
    if adapter is None and (folder / ADAPTER_CONFIG).is_file():
        try:
            base = json.loads((folder / ADAPTER_CONFIG).read_bytes())["base_model_name_or_path"]
        except (ValueError, LookupError, TypeError):
            base = None
        if not isinstance(base, str) or not base:
            raise ModelError(f"{folder / ADAPTER_CONFIG} names no base model. Give the base and the adapter apart.")
        source = ModelFiles(_folder(base), folder)
    else:
        source = ModelFiles(folder, _folder(adapter) if adapter else None)
    if not (source.base / "config.json").is_file() or not any(source.base.glob("*.safetensors")):
        raise ModelError(f"{source.base} is not a model: it needs config.json and weights in safetensors form.")
    # PEFT would fall back on a pickle.
    if source.adapter and not all((source.adapter / name).is_file() for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)):
        raise ModelError(f"{source.adapter} is not an adapter: it needs {ADAPTER_CONFIG} and {ADAPTER_WEIGHTS}.")
    return source


def local_folder(name: str) -> Path | None:
    """None for a name on the hub."""
    if (path := Path(name).expanduser()).is_dir():
        return path.resolve()
    if name.startswith((".", "/", "~")) or name.count("/") != 1:
        raise ModelError(f"There is no folder {name}. Name a model's folder, or one on the hub as owner/name.")
    return None


def _folder(name: str) -> Path:
    if folder := local_folder(name):
        return folder
    from huggingface_hub import snapshot_download

    # What is here already is used as it is, so that a restart needs no network and keeps its weights.
    with suppress(Exception):
        kept = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))
        if _is_whole(kept):
            return kept
    try:
        return Path(snapshot_download(name, allow_patterns=_FILES, ignore_patterns=["*/*"]))
    except Exception as error:
        raise ModelError(
            f"{name} is not a folder, and cannot be fetched from the hub ({first_line(error)}). "
            "Check the name, and set HF_TOKEN if the model is private."
        ) from None


def _is_whole(snapshot: Path) -> bool:
    """An interrupted download leaves some of the files."""
    if (index := snapshot / "model.safetensors.index.json").is_file():
        weights = set(json.loads(index.read_bytes())["weight_map"].values())
    else:
        weights = {"model.safetensors"}
    model = {*weights, "config.json", "tokenizer.json", "tokenizer_config.json"}

    def holds(*names: str) -> bool:
        return all((snapshot / name).is_file() for name in names)

    return holds(*model) or holds(ADAPTER_CONFIG, ADAPTER_WEIGHTS)


def choose_device(device: str = "auto") -> Any:
    import torch

    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ModelError(f"The device {device!r} cannot be used ({first_line(error)}). Use auto or cpu.") from None


def load_pretrained(
    source: ModelFiles, device: Any = "auto", precision: Precision = "auto", trainable: bool = False
) -> Pretrained:
    """An adapter is merged into the weights, for speed, unless it is to be trained further."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    device = choose_device(str(device))
    if precision == "auto":
        if device.type == "cuda" and torch.cuda.is_bf16_supported():
            precision = "bfloat16"
        else:
            precision = "float32"
    safely = {"trust_remote_code": False, "local_files_only": True}
    try:
        with _loading, enough_memory("Use a smaller model, or bfloat16."):
            tokenizer = AutoTokenizer.from_pretrained(source.base, **safely)
            model, found = AutoModelForCausalLM.from_pretrained(
                source.base,
                use_safetensors=True,
                dtype=getattr(torch, precision),
                device_map=device,
                output_loading_info=True,
                **safely,
            )
            if missing := sorted(found["missing_keys"]):
                raise ModelError(
                    f"{source.base} lacks weights, such as {missing[0]}. Use a whole causal language model."
                )
            if source.adapter:
                from peft import PeftModel

                model = PeftModel.from_pretrained(
                    model, source.adapter, is_trainable=trainable, torch_device=str(device)
                )
                model = model if trainable else model.merge_and_unload()
    except JevharnessError:
        raise
    except Exception as error:
        raise ModelError(
            f"{source.adapter or source.base} cannot be loaded as a causal language model: {first_line(error)}"
        ) from None
    return Pretrained(model.train(trainable), tokenizer)


@contextmanager
def enough_memory(cure: str) -> Iterator[None]:
    """Turns running out of memory into an error that says what to lower."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA's allocator has an exception of its own.
        signs = ("out of memory", "can't allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs):
            raise ModelError(f"Out of memory. {cure}") from None
        raise


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
