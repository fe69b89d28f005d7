"""`jevharness demo`."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from jevharness.cli import options
from jevharness.cli.terminal import progress, say, say_json, say_table


@click.command()
@options.real_llm("A real LLM, such as one on Ollama. Default: a script.", max_cost=1)
@click.option("--record", type=click.IntRange(1), metavar="N", help="Tasks to learn from. 150, or 50 with --llm.")
@click.option("--tasks", type=click.IntRange(2), metavar="N", help="New tasks to compare on. 100, or 20 with --llm.")
@click.option("--seed", default=0, show_default=True, help="Seeds the shop and its customers.")
@click.option("--logs", type=Path, metavar="FILE", help="Keep the recorded episodes, to try the other commands on.")
@options.as_json
def demo(record: int | None, tasks: int | None, seed: int, logs: Path | None, as_json: bool, **given: Any) -> None:
    """Record, learn and save calls in a simulated shop. Needs no key."""
    from jevharness.bench.demo import DESK, SHOP, Demo
    from jevharness.bench.llm import RealLLM
    from jevharness.gym.server import ScriptedLLM
    from jevharness.storage import Home
    from jevharness.storage.files import whole_file

    if logs and logs.exists():
        raise click.ClickException(f"{logs} exists. Name another file with --logs.")
    if given["base_url"] and not given["llm"]:
        raise click.UsageError("--base-url needs --llm, the name of a model on that server.")
    with ExitStack() as stack:
        if given["llm"]:
            prices = Home(None).config().prices
            llm = RealLLM(given["llm"], given["base_url"], given["key_env"], given["max_cost"], prices)
            scenario = DESK
            title = f"{llm.name} at {llm.destination}"
        else:
            llm = RealLLM("scripted", stack.enter_context(ScriptedLLM()).url)
            scenario = SHOP
            title = "a scripted LLM"
        scenario = scenario._replace(
            recorded_tasks=record or scenario.recorded_tasks, new_tasks=tasks or scenario.new_tasks
        )
        file = stack.enter_context(whole_file(logs)) if logs else None
        found = Demo(scenario, llm, title, seed, partial(say, error=as_json), progress).run(file)
    if as_json:
        say_json(found)
    else:
        _say_result(found, is_real=bool(given["llm"]))


def _say_result(found: dict[str, Any], is_real: bool) -> None:
    columns = {"llm_calls": "LLM calls", "local_steps": "local steps"}
    if is_real:
        columns |= {"tokens": "tokens", "seconds": "seconds"}
    rows = []
    for label, totals in (("before", found["before"]), ("with jevharness", found["after"])):
        rows.append([label, *(totals[key] for key in columns), f"{totals['success']}%"])
    say()
    say_table([f"{found['tasks']} new tasks", *columns.values(), "task success"], rows)
    say()
    if not found["live"]:
        say("The recorded tasks proved no model, so every step went to the LLM. Try more, with --record.")
    elif is_real:
        say(f"{found['calls_saved']}% of LLM calls saved, and {found['speed']} times the speed. The desk is simulated.")
        say("To see what it would save you, run: jevharness audit YOUR_LOGS.jsonl")
    else:
        say(f"{found['calls_saved']}% of LLM calls saved. The LLM was scripted and the shop simulated, so this shows")
        say("how jevharness works, not what it would save you. For that, run: jevharness audit YOUR_LOGS.jsonl")
