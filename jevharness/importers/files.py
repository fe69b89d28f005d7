"""From the paths that a user names to streams of bytes."""

from __future__ import annotations

import gzip
import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, cast

from jevharness.errors import LogError

STDIN = Path("-")


def files_in(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether the user named it rather than its folder."""
    for path in paths:
        if path == STDIN or not path.is_dir():
            yield path, True
            continue
        inside = (file for file in path.rglob("*") if file.is_file())
        visible = sorted(file for file in inside if not any(part[0] == "." for part in file.relative_to(path).parts))
        if not visible:
            raise LogError(f"{path} holds no files. Name a log, or a folder of logs.")
        yield from ((file, False) for file in visible)


@contextmanager
def open_log(path: Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
        stream = io.BufferedReader(cast(io.RawIOBase, file), 1 << 18)
        # Standard input is not ours to close.
        stack.callback(stream.detach)
        zipped = stream.peek(2)[:2] == b"\x1f\x8b"
        yield cast(IO[bytes], stack.enter_context(gzip.open(stream)) if zipped else stream)
