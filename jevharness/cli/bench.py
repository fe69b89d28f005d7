"""`jevharness bench`."""

from __future__ import annotations

import click

from jevharness.cli.bench_agentdojo import agentdojo
from jevharness.cli.bench_gym import choose, gym
from jevharness.cli.bench_l1 import l1
from jevharness.cli.bench_l2 import l2


@click.group()
def bench() -> None:
    """Measure deciders: on questions, on recorded states, or in closed loop."""


bench.add_command(gym)
bench.add_command(choose)


bench.add_command(l1)
bench.add_command(l2)
bench.add_command(agentdojo)
