"""`jevharness train`."""

from __future__ import annotations

import os

import click

from jevharness.cli.train_decider import decider
from jevharness.cli.train_retriever import retriever
from jevharness.cli.train_selector import selector


@click.group()
def train() -> None:
    """Train transformer models. Needs the train extra."""
    # TRL reports each trainer that is made, unless this is set before it is imported.
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


train.add_command(selector)
train.add_command(retriever)
train.add_command(decider)
