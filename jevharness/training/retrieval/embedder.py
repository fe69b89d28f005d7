"""A sentence-transformers model: loaded without its own code or a pickle, and exported for `ToolIndex`."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from jevharness.retrieval.encoder import MAX_TOKENS, Encoder
from jevharness.runtime.pretrained import ModelError, first_line, local_folder

GRAPH = "model_quantized.onnx"
MIN_AGREEMENT = 0.9
"""Rounding to eight bits keeps a cosine of about 0.99. A graph that was traced wrongly falls far below this."""

_FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]
_PROBES = ("Find it.", "Look up the weather for tomorrow, then book a table for two near the station.")


def locate_embedder(name: str) -> Path:
    if not (folder := local_folder(name)):
        from huggingface_hub import snapshot_download

        with _explained(f"{name} is not a folder, and cannot be fetched from the hub"):
            folder = Path(snapshot_download(name, allow_patterns=_FILES))
    with _explained(f"{folder} is not a sentence-transformers model"):
        modules = json.loads((folder / "modules.json").read_bytes())
        if not all(module["type"].startswith("sentence_transformers.") for module in modules):
            raise ValueError("it brings code of its own")
        for place in (folder / module["path"] for module in modules):
            if (place / "pytorch_model.bin").exists() and not (place / "model.safetensors").exists():
                raise ValueError("its weights are not in safetensors form")
    return folder


def load_embedder(folder: Path, device: Any) -> Any:
    from sentence_transformers import SentenceTransformer

    with _explained(f"{folder} cannot be loaded"):
        model = SentenceTransformer(
            str(folder),
            device=str(device),
            trust_remote_code=False,
            local_files_only=True,
            model_kwargs={"use_safetensors": True, "dtype": "float32"},
        )
    # It is trained as it is served: on short texts, with no prefix.
    model.max_seq_length = min(MAX_TOKENS, model.max_seq_length)
    model.default_prompt_name = None
    return model


def export(model: Any, folder: Path) -> None:
    """Writes what `Encoder` reads, with the pooling inside the graph, and checks that both give the same vectors."""
    import torch
    from onnxruntime.quantization import quantize_dynamic

    class Pooled(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            return self.model({"input_ids": input_ids, "attention_mask": attention_mask})["sentence_embedding"]

    folder.mkdir(exist_ok=True)
    model.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    ids = torch.tensor([model.tokenizer.encode(_PROBES[1])[:8]])
    length = {1: torch.export.Dim.DYNAMIC}
    with _explained("The model cannot be exported to ONNX"), _quietly(), TemporaryDirectory() as scratch:
        program = torch.onnx.export(
            Pooled().cpu().eval(),
            (ids, torch.ones_like(ids)),
            input_names=["input_ids", "attention_mask"],
            dynamic_shapes=(length, length),
            dynamo=True,
            verbose=False,
        )
        graph = program.model_proto
        # The quantiser infers shapes again, and stops where they differ from the exporter's notes.
        del graph.graph.value_info[:]
        (whole := Path(scratch, "model.onnx")).write_bytes(graph.SerializeToString())
        quantize_dynamic(whole, folder / GRAPH, per_channel=True, reduce_range=True)
        served = Encoder(folder).queries(_PROBES)
        trained = model.encode(_PROBES, normalize_embeddings=True)
        if (served * trained).sum(axis=1).min() < MIN_AGREEMENT:
            raise ValueError("the export gives other vectors than the model")


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ModelError(f"{what} ({first_line(error)}). Name another with --base.") from None


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser advise their own callers, at length."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
