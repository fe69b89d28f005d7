"""Writes that a crash cannot leave half done."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

PRIVATE = 0o600
DEPLOYABLE = 0o644
"""For what is copied out of a home and read by another user. While it is in the home, the home's mode guards it."""


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that appears only when it is whole."""
    try:
        file = tempfile.NamedTemporaryFile(dir=path.parent, prefix=".draft-", delete=False)  # noqa: SIM115
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    finally:
        Path(file.name).unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, mode: int = PRIVATE) -> None:
    """`mode` is for a new file. One that is replaced keeps its permissions."""
    with whole_file(path) as file:
        file.write(content)
        if path.exists():
            shutil.copymode(path, file.name)
        else:
            os.chmod(file.name, mode)
