"""`jevharness serve`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from jevharness.cli import options
from jevharness.cli.terminal import say

if TYPE_CHECKING:
    from jevharness.config import MaxTools


@click.command()
@click.option("--upstream", metavar="URL", help="The provider's base URL. Nothing is sent anywhere else.")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", default=8787, show_default=True, type=click.IntRange(1, 65535))
@click.option("--workers", default=1, show_default=True, type=click.IntRange(1))
@click.option("--max-body-mb", default=64.0, show_default=True, type=click.FloatRange(0, min_open=True))
@options.max_tools("Send the LLM at most this many tools, or as many as cost least.")
@click.option(
    "--decider", "deciders", multiple=True, metavar="NAME", help="Offer this decider or chain on the Jev API."
)
@click.option("--allow-origin", "origins", multiple=True, metavar="ORIGIN", help="Answer web pages from this origin.")
@options.home
def serve(
    upstream: str | None,
    host: str,
    port: int,
    workers: int,
    max_body_mb: float,
    max_tools: MaxTools,
    deciders: tuple[str, ...],
    origins: tuple[str, ...],
    home_path: Path | None,
) -> None:
    """Run a proxy for agents in any language.

    It serves Chat Completions, Responses and Anthropic Messages, and relays everything else. Without --upstream
    it only answers decisions, under /jevharness/ and, with --decider, on the Jev API. If JEVHARNESS_SERVE_KEY is set,
    those need that key.
    """
    import uvicorn

    from jevharness.proxy import server as proxy

    settings = proxy.ProxySettings(
        upstream=upstream,
        home=str(home_path) if home_path else None,
        max_body=int(max_body_mb * 2**20),
        loopback=host in ("localhost", "::1") or host.startswith("127."),
        max_tools=max_tools,
        deciders=deciders,
        origins=origins,
    )
    if deciders and workers > 1:
        raise click.UsageError("--decider takes one worker, which holds the model once and batches all requests.")
    # Made here even for workers, so that a bad setting gives one message.
    app: Any = proxy.Proxy(settings).app
    if workers > 1:
        # Lets go of any model that it loaded.
        app = f"{proxy.__name__}:app_from_environment"
    settings.export()
    address = f"[{host}]" if ":" in host else host
    say(f"Serving on http://{address}:{port}")
    if upstream:
        say(f"Set your agent's base URL to http://{address}:{port}/v1 (without /v1 for Anthropic's clients).")
    if deciders:
        say(f"For the Jev API, set TYPESAFE_BASE_URL to http://{address}:{port}. Models: {' '.join(deciders)}")
    uvicorn.run(
        app,
        factory=workers > 1,
        host=host,
        port=port,
        workers=workers,
        log_level="warning",
        # Some providers take the key in the URL.
        access_log=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=75,
    )
