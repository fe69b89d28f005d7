"""`jevharness audit --verify`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options
from jevharness.cli.terminal import counted, progress, say, say_table

if TYPE_CHECKING:
    from jevharness.bench.llm import RealLLM
    from jevharness.config import Config
    from jevharness.conversation import Episode
    from jevharness.learning.served import Serving

Json = dict[str, Any]
_OPENAI_MODEL = re.compile(r"(?:ft:)?(?:gpt-(?!oss)|chatgpt|o\d)")


def verify_options(command: options.Command) -> options.Command:
    for option in (
        click.option("--yes", is_flag=True, help="For --verify: send without asking."),
        click.option(
            "--answers",
            type=Path,
            default="jevharness-verify.jsonl",
            show_default=True,
            metavar="FILE",
            help="For --verify: where it keeps its progress.",
        ),
        click.option("--states", default=100, show_default=True, type=click.IntRange(1), help="For --verify."),
        options.real_llm("For --verify. Default: the LLM that the logs name.", max_cost=5),
        click.option("--verify", is_flag=True, help="Test on your own LLM what replay assumes. Runs no tool."),
    ):
        command = option(command)
    return command


@dataclass
class Verifier:
    """Made before learning, so that a missing key or price is found at once."""

    episodes: list[Episode]
    llm: RealLLM
    answers: Path
    states: int
    is_agreed: bool

    @classmethod
    def of(cls, episodes: Sequence[Episode], config: Config, given: Json) -> Verifier:
        from jevharness.bench.llm import RealLLM

        own = _of_one_llm([episode for episode in episodes if not episode.has_local_steps], given["llm"])
        name = given["llm"] or (own[0].conversation.llm if own else "")
        if not name:
            raise click.UsageError("The logs name no LLM. Give it with --llm.")
        # The logs must not go to a provider that never saw them, on a guess.
        if not (given["llm"] or given["base_url"] or _OPENAI_MODEL.match(name)):
            raise click.UsageError(f"Say where {name!r} is served: with --base-url URL, or --llm PROVIDER/MODEL.")
        through_litellm = "/" in name and not given["base_url"]
        llm = RealLLM(name, given["base_url"], given["key_env"], given["max_cost"], config.prices, through_litellm)
        return cls(own, llm, given["answers"], given["states"], given["yes"])

    def run(self, reads: Collection[str], serving: Serving, is_narrowed: bool, config: Config) -> Json | None:
        """None if jevharness would change nothing."""
        from jevharness.bench.verify.asking import Answers
        from jevharness.bench.verify.run import Verification

        answers = Answers(self.answers)
        verification = Verification(self.episodes, reads, serving, is_narrowed, config, self.llm, answers, self.states)
        if not verification.sample.cases:
            say("Nothing to verify: no lookup would be local and no list narrowed. Nothing was sent.", error=True)
            return None
        requests, tokens, dollars = verification.estimate()
        if requests:
            say(f"This sends {counted(requests, 'request')} to {self.llm.name} at {self.llm.destination}.", error=True)
            say("They hold the logs' prompts, tools, users' messages and tool results. No tool is run.", error=True)
            say(f"About {tokens:,} tokens and ${dollars:.2f}; it stops before ${self.llm.max_cost:.2f}.", error=True)
            if not self.is_agreed:
                click.confirm("Send them?", abort=True, err=True)
        with progress("Verifying") as advance:
            return verification.run(advance)


def _of_one_llm(episodes: list[Episode], wanted: str | None) -> list[Episode]:
    """The one that is named, or else the commonest."""
    from jevharness.model.profile import same_llm

    counts = Counter(episode.conversation.llm for episode in episodes)
    named = [llm for llm in counts if llm and wanted and same_llm(llm, wanted)]
    chosen = named or [llm for llm, _ in counts.most_common(1)]
    return [episode for episode in episodes if episode.conversation.llm in chosen]


def say_verified(found: Json) -> None:
    sample = f"{counted(found['states'], 'state')} of {counted(found['tasks'], 'held-out task')}"
    say(f"Verified on {found['llm']}: {sample}, for ${found['dollars']:.2f}")
    rows = [[row["title"], _rate(row["recorded"]), _rate(row["served"])] for row in found["measures"]]
    say_table(["percent of states, with 95% intervals", "as recorded", "as served"], rows)
    if found["narrowed"]:
        say(f"  Narrowed lists took {counted(found['hidden_calls'], 'hidden call')}.")
    if skipped := found["skipped"]:
        cost = f"{_mean(skipped['seconds'], '.2f')} s and {_mean(skipped['tokens'], ',.0f')} tokens"
        say(f"  A skipped call takes {cost}, over {skipped['calls']:,}; an episode skips {skipped['per_episode']}.")
    say(found["verdict"])


def _rate(rate: Json) -> str:
    return f"{rate['percent']} ({rate['low']} to {rate['high']})"


def _mean(measured: Json, form: str) -> str:
    margin = "" if measured["margin"] is None else f" ± {measured['margin']:{form}}"
    return f"{measured['mean']:{form}}{margin}"
