"""The folder that a run writes to."""

from __future__ import annotations

from pathlib import Path

from jevharness.errors import JevharnessError


def claim_folder(path: Path, cure: str = "Name another with --out.") -> None:
    """Makes it private and hides it from git, since weights can give away what they were trained on."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise JevharnessError(f"{path} exists and is not an empty folder. {cure}")
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(0o700)
    (path / ".gitignore").write_text("*\n")
