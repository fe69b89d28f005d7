"""`jevharness bench`."""

from __future__ import annotations

import click


@click.group()
def bench() -> None:
    """Measure deciders: on questions, on recorded states, or in closed loop."""
