"""Keeps a measurement away from the user's real journal, and from the switch that would turn it off."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_overrides() -> Iterator[None]:
    saved = {name: os.environ.pop(name) for name in ("JEVHARNESS_JOURNAL", "JEVHARNESS") if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(saved)
