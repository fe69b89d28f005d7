"""A training run's private folder: its settings, its data and its finished stages, from which it resumes."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.storage.files import write_atomically

STATE = "run.json"
DATA = "data.json"
_FORMER_SETTINGS = "recipe.json"
_FORMER_DATA = "lessons.json"
"""These two are in the folders of `train decider` from release 0.1.0."""

Loaded = TypeVar("Loaded")
Report = Callable[[str], None]


def has_run(folder: Path) -> bool:
    return (folder / STATE).exists() or (folder / _FORMER_SETTINGS).exists()


def check_unused(folder: Path) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if has_run(folder):
        cure = "Go on with --resume, or name another with --out."
    else:
        cure = "Name another with --out."
    raise JevharnessError(f"{folder} exists and is not an empty folder. {cure}")


def start_run(folder: Path, settings: Json, data: bytes) -> None:
    """The folder is private and hidden from git, since weights can give away what they were trained on."""
    check_unused(folder)
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")
    write_atomically(folder / DATA, data)
    write_atomically(folder / STATE, json.dumps({"settings": settings, "stages": {}}).encode())


class TrainingRun(Generic[Loaded]):
    """A run that was started, with the same `settings`. It goes on with the data that it started with."""

    def __init__(self, folder: Path, settings: Json, parse: Callable[[bytes], Loaded]) -> None:
        self.folder = folder
        if not has_run(folder):
            raise JevharnessError(f"{folder} holds no run to resume. Leave out --resume to start one.")
        try:
            self._read_state()
            self._check_settings(settings)
            self.data = parse(self._data_file.read_bytes())
        except (OSError, ValueError, LookupError, TypeError):
            raise JevharnessError(f"The run in {folder} is damaged. Start again with another --out.") from None

    def _read_state(self) -> None:
        if (self.folder / STATE).exists():
            state = json.loads((self.folder / STATE).read_bytes())
            self._data_file = self.folder / DATA
        else:
            state = {"settings": json.loads((self.folder / _FORMER_SETTINGS).read_bytes()), "stages": {}}
            self._data_file = self.folder / _FORMER_DATA
        self._settings = dict(state["settings"])
        self.stages: dict[str, Json] = dict(state["stages"])
        """What each finished stage found."""

    def _check_settings(self, settings: Json) -> None:
        if self._settings.keys() != settings.keys():
            raise JevharnessError(f"{self.folder} holds another command's run. Name another with --out.")
        changed = []
        for name, value in self._settings.items():
            if value != settings[name]:
                option = "LOGS" if name == "logs" else f"--{name.replace('_', '-')}"
                changed.append(f"{option} {value}")
        if changed:
            raise JevharnessError(
                f"The run in {self.folder} was started with {', '.join(changed)}. Give the same, or another --out."
            )

    def save_stages(self) -> None:
        state = {"settings": self._settings, "stages": self.stages}
        write_atomically(self.folder / STATE, json.dumps(state, indent=1).encode())

    def delete_state(self) -> None:
        """For a folder that is to be served as it is, and so must not keep the users' text."""
        for name in (DATA, _FORMER_DATA, STATE, _FORMER_SETTINGS):
            (self.folder / name).unlink(missing_ok=True)
