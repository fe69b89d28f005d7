"""`jevharness demo`."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path

import click

from jevharness.cli import options
from jevharness.cli.terminal import say, say_json, say_table


@click.command()
@click.option("--seed", default=0, show_default=True, help="Seeds the shop and its customers.")
@click.option("--logs", type=Path, metavar="FILE", help="Keep the recorded episodes, to try the other commands on.")
@options.as_json
def demo(seed: int, logs: Path | None, as_json: bool) -> None:
    """Record, learn and save calls in a simulated shop. Needs no key."""
    from jevharness.bench.demo import run_demo
    from jevharness.storage.files import whole_file

    if logs and logs.exists():
        raise click.ClickException(f"{logs} exists. Name another file with --logs.")
    with whole_file(logs) if logs else nullcontext() as file:
        found = run_demo(seed, lambda text: say(text, error=as_json), file)
    if as_json:
        say_json(found)
        return
    say()
    rows = [
        [label, found[run]["llm_calls"], found[run]["local_steps"], f"{found[run]['success']}%"]
        for label, run in (("before", "before"), ("with jevharness", "after"))
    ]
    say_table([f"{found['tasks']} new tasks", "LLM calls", "local steps", "task success"], rows)
    say()
    say(f"{found['calls_saved']}% of LLM calls saved. The LLM was scripted and the shop simulated, so this shows how")
    say("jevharness works, not what it would save you. For that, run: jevharness audit YOUR_LOGS.jsonl")
