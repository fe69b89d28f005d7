"""The folder that a run writes to."""

from __future__ import annotations

from pathlib import Path

from jevharness.errors import JevharnessError

_CURE = "Name another with --out."


def check_folder(path: Path, cure: str | None = None) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise JevharnessError(f"{path} exists and is not an empty folder. {cure or _CURE}")


def claim_folder(path: Path, cure: str = _CURE) -> None:
    """Makes it private and hides it from git, since weights can give away what they were trained on."""
    check_folder(path, cure)
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    (path / ".gitignore").write_text("*\n")
