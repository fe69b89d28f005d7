"""`jevharness rollback`."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.terminal import say
from jevharness.errors import HomeError


@click.command()
@click.argument("version", type=int, required=False)
@options.home
def rollback(version: int | None, home_path: Path | None) -> None:
    """Go back to the previous model, or to VERSION."""
    from jevharness.storage import Home

    models = Home(home_path).models
    known = models.versions()
    if version is not None and version not in known:
        raise HomeError(f"There is no model {version}. This home has: {', '.join(map(str, known)) or 'none'}.")
    if version is None:
        current = models.current() or 0
        # An interrupted `learn` leaves a number with no model in it.
        for earlier in (each for each in reversed(known) if each < current):
            with suppress(HomeError):
                models.load(earlier)
                version = earlier
                break
    if version is None:
        raise HomeError("There is no earlier model. To stop using this one, set JEVHARNESS=shadow.")
    models.load(version)
    models.choose(version)
    say(f"Model {version} is now in use. Running processes pick it up with their next request.")
