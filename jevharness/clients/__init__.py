"""`wrap()`: puts a harness in front of a client."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from jevharness.config import MaxTools
    from jevharness.deciders import Decider
    from jevharness.harness import Harness
    from jevharness.pipeline.narrowing.indexes import MakeIndex
    from jevharness.storage import ConfigSource, PathLike
    from jevharness.storage.redaction import Redact

Client = TypeVar("Client")

SUPPORTED = (
    "It wraps OpenAI, AsyncOpenAI and their Azure clients; Anthropic, AsyncAnthropic and their Bedrock and Vertex "
    "clients; google-genai's Client; litellm, its completion and responses functions, and its Router; and "
    "LangChain's ChatOpenAI, ChatAnthropic and ChatGoogleGenerativeAI. For anything else, "
    "use `jevharness serve` or jevharness.Harness."
)


def wrap(
    client: Client,
    home: PathLike | None = None,
    config: ConfigSource = None,
    *,
    decider: Decider | None = None,
    max_tools: MaxTools = None,
    index: MakeIndex | None = None,
    redact: Redact | None = None,
    read_only: Sequence[str] | None = None,
    agent: str | None = None,
    learn: bool = False,
    harness: Harness | None = None,
) -> Client:
    """A client of the same type, whose routine steps are answered locally once a model is installed.

    The other arguments are those of `Harness`; or pass a `harness` to share one between clients, each of which may
    name its own `agent`.
    """
    from jevharness.clients import google, langchain, litellm, sdk
    from jevharness.harness import Harness

    family: Any = next((module for module in (litellm, google, langchain, sdk) if module.accepts(client)), None)
    if family is None:
        kind = f"{type(client).__module__}.{type(client).__qualname__}"
        raise TypeError(f"jevharness cannot wrap a {kind}. {SUPPORTED}")
    settings = (home, config, decider, max_tools, index, redact, read_only)
    given = learn or any(setting is not None for setting in settings)
    if harness and given:
        raise TypeError("Pass either a harness, or the settings to make one from.")
    if not harness and not given and (harness := family.harness_of(client)) and agent is None:
        return client
    harness = harness or Harness(
        home, config, decider=decider, max_tools=max_tools, index=index, redact=redact, read_only=read_only, learn=learn
    )
    if agent is not None:
        harness = harness.for_agent(agent)
    return cast(Client, family.wrap_client(client, harness))
