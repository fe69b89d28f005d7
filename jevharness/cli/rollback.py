"""`jevharness rollback`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from jevharness.cli import options
from jevharness.cli.terminal import say
from jevharness.errors import HomeError

if TYPE_CHECKING:
    from jevharness.storage.versions import Versions


@click.command()
@click.argument("version", type=int, required=False)
@options.home
def rollback(version: int | None, home_path: Path | None) -> None:
    """Go back to the previous model, or to VERSION."""
    from jevharness.storage import Home

    with Home(home_path).open_models() as versions:
        known = versions.numbers()
        if version is None:
            version = _previous(versions)
        if version not in known:
            raise HomeError(f"There is no model {version}. This home has: {', '.join(map(str, known)) or 'none'}.")
        versions.load(version)
        versions.choose(version)
    say(f"Model {version} is now in use. Running processes pick it up within a second.")


def _previous(versions: Versions) -> int:
    current = versions.current() or 0
    shared = versions.in_journal()
    earlier = [number for number in versions.numbers() if number < current]
    if current in shared and (base := versions.base) is not None:
        # Models that were rolled back before the base was deployed are not its predecessors.
        earlier = [number for number in earlier if number in shared or number <= base]
    for number in reversed(earlier):
        # An interrupted `learn` leaves a number with no model in it.
        with suppress(HomeError):
            versions.load(number)
            return number
    raise HomeError("There is no earlier model. To stop using this one, set JEVHARNESS=shadow.")
