"""The `jevharness` command. Each subcommand is imported when it is run, so that `--help` is quick."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from jevharness.cli.terminal import printable
from jevharness.errors import JevharnessError

COMMANDS = (
    "audit",
    "learn",
    "status",
    "report",
    "explain",
    "rollback",
    "prune",
    "serve",
    "tools",
    "export",
    "bench",
    "train",
    "demo",
)


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"jevharness.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (JevharnessError, OSError) as error:
            raise click.ClickException(printable(str(error))) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jevharness")
def main() -> None:
    """Answer an LLM agent's routine steps with a small, calibrated local model."""
