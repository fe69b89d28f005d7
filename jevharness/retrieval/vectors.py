"""The catalogue's vectors, saved on disk so that each card is embedded once."""

from __future__ import annotations

import logging
import os
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from jevharness.conversation import Tool, digest
from jevharness.retrieval.arrays import Floats
from jevharness.retrieval.cards import Card
from jevharness.retrieval.dense import DenseIndex
from jevharness.retrieval.encoder import DEFAULT_MODEL, EmbeddingsError, Encoder, installed, load
from jevharness.runtime.background import undisturbed
from jevharness.runtime.extras import needs
from jevharness.runtime.pacing import paced

BATCH = 250

logger = logging.getLogger("jevharness")
_warned: dict[str, object] = {}


def choose_model(embeddings: bool | str | PathLike[str]) -> str | None:
    if isinstance(embeddings, bool) or not embeddings:
        if embeddings and installed():
            return DEFAULT_MODEL
        return None
    if not installed():
        raise EmbeddingsError(needs("embeddings", f"Dense search with {os.fspath(embeddings)!r}"))
    return os.fspath(embeddings)


def embed_catalogue(
    tools: Sequence[Tool], model: str | None, folder: str | PathLike[str] | None, required: bool
) -> DenseIndex | None:
    """None without a model, or if one that the user did not name cannot be loaded."""
    if not model:
        return None
    try:
        encoder = load(model)
    except EmbeddingsError as error:
        _warn_once(model, f"{error} Until then, keywords are all that is searched.")
        if required:
            raise
        return None
    store = _Store((_user_cache() if folder is None else Path(folder)) / f"vectors-{encoder.fingerprint}.db")
    return DenseIndex([Card.of(tool) for tool in paced(tools)], encoder, partial(_embed, encoder=encoder, store=store))


def _warn_once(subject: str, message: str) -> None:
    if _warned.setdefault(subject, mark := object()) is mark:
        logger.warning("jevharness: %s", message)


def _user_cache() -> Path:
    usual = {"win32": os.environ.get("LOCALAPPDATA"), "darwin": "~/Library/Caches"}.get(sys.platform)
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual or "~/.cache"), "jevharness")


def _embed(texts: Sequence[str], encoder: Encoder, store: _Store) -> Floats:
    """Saves as it goes, so that short-lived processes, or several at once, finish one catalogue between them."""
    matrix = np.zeros((len(texts), encoder.width), np.float32)
    for start in range(0, len(texts), BATCH):
        batch = texts[start : start + BATCH]
        keys = list(map(digest, batch))
        saved = store.read(keys)
        new = {}
        for row, (key, text) in enumerate(zip(keys, batch, strict=True), start):
            if len(saved.get(key, b"")) != 4 * encoder.width:
                saved[key] = new[key] = encoder.vector(text).astype("<f4").tobytes()
            matrix[row] = np.frombuffer(saved[key], "<f4")
        store.write(new)
    return matrix


class _Store:
    """A cache that cannot be used costs time, not answers: it is reported once and then left alone."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._usable = True

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._tolerant():
            if self._usable:
                with self._open() as database:
                    marks = ",".join("?" * len(keys))
                    return dict(database.execute(f"SELECT key, vector FROM vectors WHERE key IN ({marks})", keys))
        return {}

    def write(self, vectors: dict[str, bytes]) -> None:
        with self._tolerant():
            if self._usable and vectors:
                with self._open() as database:
                    database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with undisturbed(), closing(sqlite3.connect(self._path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB NOT NULL)")
            yield database

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            cure = "Delete it or pass another cache."
            _warn_once(str(self._path), f"vectors cannot be saved in {self._path} ({error}). {cure}")
