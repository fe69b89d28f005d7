"""A sentence-embedding model in ONNX form, from a model hub or a folder."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from jevharness.conversation import digest
from jevharness.errors import JevharnessError
from jevharness.retrieval.arrays import Floats, unit
from jevharness.runtime.background import Background, undisturbed

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 128
MAX_CHARACTERS = 2000

_GRAPHS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_POOLING = "1_Pooling/config.json"


class EmbeddingsError(JevharnessError):
    """The embedding model cannot be used."""


def installed() -> bool:
    return all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub")))


class Encoder:
    def __init__(self, folder: Path) -> None:
        if not (graph := _graph_in(folder)) or not (folder / "tokenizer.json").is_file():
            raise FileNotFoundError(f"it needs tokenizer.json and one of {', '.join(_GRAPHS)}")
        with undisturbed():
            import onnxruntime

            options = onnxruntime.SessionOptions()
            # A thread pool would not survive a fork, and would take cores from the agent.
            options.intra_op_num_threads = options.inter_op_num_threads = 1
            options.log_severity_level = 3
            self._session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
            self._inputs = [node.name for node in self._session.get_inputs()]
            self._tokenizer = _load_tokenizer(folder / "tokenizer.json")
        if (folder / _POOLING).is_file():
            pooling = json.loads((folder / _POOLING).read_bytes())
        else:
            pooling = {}
        self._first_token = bool(pooling.get("pooling_mode_cls_token"))
        files = (blake2b(path.read_bytes()).hexdigest() for path in (graph, folder / "tokenizer.json"))
        self.fingerprint = digest(*files, str(self._first_token), str(MAX_TOKENS))
        """Vectors can be compared only if their fingerprints are equal."""
        self._recent = lru_cache(maxsize=4096)(self.vector)
        self.width = len(self.vector("tool"))

    def vector(self, text: str) -> Floats:
        """One text at a time: a quantised model scales by the whole batch, so a vector would depend on its company."""
        with undisturbed():
            ids = np.array([self._tokens(text) or [0]], np.int64)
            feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        if output.ndim == 1:
            return unit(output)
        if self._first_token:
            return unit(output[0])
        return unit(output.mean(axis=0))

    def queries(self, texts: Iterable[str]) -> Floats:
        return np.array([self._recent(text[:MAX_CHARACTERS]) for text in texts], np.float32).reshape(-1, self.width)

    def count_tokens(self, text: str) -> int:
        """Without those that mark the start and end of every text."""
        with undisturbed():
            return len(self._tokens(text)) - len(self._tokens(""))

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text[:MAX_CHARACTERS].encode(errors="replace").decode()).ids)


def _load_tokenizer(path: Path) -> Any:
    from tokenizers import Tokenizer

    # The methods for these two settings differ between releases of the library, and the file's format does not.
    settings = json.loads(path.read_bytes())
    settings["padding"] = None
    settings["truncation"] = {"direction": "Right", "max_length": MAX_TOKENS, "strategy": "LongestFirst", "stride": 0}
    tokenizer: Any = Tokenizer.from_str(json.dumps(settings))
    # From 1.0, only a compiled tokenizer encodes.
    if hasattr(tokenizer, "compile"):
        return tokenizer.compile()
    return tokenizer


def load(model: str) -> Encoder:
    """Indexes share one copy of a model. A failure is not remembered, so a later index tries again."""
    try:
        return _loading(os.path.abspath(model) if os.path.isdir(model) else model).wait()
    except Exception as error:
        _loading.cache_clear()
        cause = str(error).strip().partition("\n")[0]
        raise EmbeddingsError(
            f"The embedding model {model!r} cannot be loaded ({type(error).__name__}: {cause}). "
            "Name a hub model or a folder with an ONNX export, or pass embeddings=False."
        ) from error


@cache
def _loading(model: str) -> Background[Encoder]:
    return Background(lambda: Encoder(Path(model) if os.path.isdir(model) else _fetch(model)))


def _graph_in(folder: Path) -> Path | None:
    return next((folder / name for name in _GRAPHS if (folder / name).is_file()), None)


def _fetch(model: str) -> Path:
    if os.path.isabs(model) or model.startswith("."):
        raise FileNotFoundError("there is no such folder")
    with undisturbed():
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    # The tokenizer is fetched last, so a copy that has it is whole and the network is left alone.
    held = try_to_load_from_cache(model, "tokenizer.json")
    if isinstance(held, str) and _graph_in(Path(held).parent):
        return Path(held).parent
    for name in _GRAPHS:
        try:
            hf_hub_download(model, name)
            break
        except LocalEntryNotFoundError:
            raise
        except EntryNotFoundError:
            continue
    with suppress(EntryNotFoundError):
        hf_hub_download(model, _POOLING)
    return Path(hf_hub_download(model, "tokenizer.json")).parent
