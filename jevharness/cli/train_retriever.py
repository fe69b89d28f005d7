"""`jevharness train retriever`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import click

from jevharness.cli import train_examples
from jevharness.cli.terminal import say, say_json
from jevharness.cli.train_options import COUNT, RATE, interruptible, report
from jevharness.training.retrieval.settings import RetrieverSettings

_setting = partial(train_examples.setting, RetrieverSettings)
_COLUMNS = {
    "dense_top1": "top-1, dense",
    "dense_complete@20": "complete@20, dense",
    "complete@15": "complete@15",
    "exact": "exact",
}


@click.command()
@train_examples.shared(out="retriever")
@_setting("base", str, "A sentence-transformers model, or an earlier result to repair.")
@_setting("steps", COUNT, "Default: two epochs, and at least 20.")
@_setting("learning-rate", RATE, "At its peak.")
@_setting("examples-per-step", click.IntRange(2), "For each process.")
@_setting("batch-size", COUNT, "Texts in memory at once.")
def retriever(out: Path, resume: bool, as_json: bool, **given: Any) -> None:
    """Tune the embedding model to your queries.

    It learns from --examples, from LOGS, or else from the journal.
    """
    data = train_examples.load_data(given)
    from jevharness.training.retrieval.retriever import train_retriever

    with interruptible():
        found = train_retriever(data, out, RetrieverSettings(**given), resume=resume, report=report)
    if not train_examples.is_first_process():
        return
    if as_json:
        say_json(found)
        return
    train_examples.say_held_out(found, _COLUMNS)
    if found["held_out"]["after"]["dense_top1"] <= found["held_out"]["before"]["dense_top1"]:
        say("Training did not raise top-1. Give more examples, or keep the model that you have.")
    say("To use it:")
    say(f"  index = jevharness.ToolIndex(tools, specialist={found['model']!r})")
