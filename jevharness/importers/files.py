"""From the paths that a user names to the files in them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from jevharness.errors import LogError
from jevharness.runtime.json_files import STDIN


def files_in(paths: Sequence[Path]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether the user named it rather than its folder."""
    for path in paths:
        if path == STDIN or not path.is_dir():
            yield path, True
            continue
        visible = sorted(file for file in path.rglob("*") if file.is_file() and not _is_hidden(file, path))
        if not visible:
            raise LogError(f"{path} holds no files. Name a log, or a folder of logs.")
        for file in visible:
            yield file, False


def _is_hidden(file: Path, folder: Path) -> bool:
    return any(part.startswith(".") for part in file.relative_to(folder).parts)
