"""What a logger left out of the requests, which a model would take for how the agent really looks."""

from __future__ import annotations

from collections.abc import Sequence

from jevharness.conversation import Episode, Tool, Toolset

CUT = "litellm_truncated"
"""LiteLLM's spend logs put this in place of the middle, or the end, of a long string."""
CUT_CURE = "Raise MAX_STRING_LENGTH_PROMPT_IN_DB in LiteLLM, or export from one of its logging callbacks."


def without_schemas(episodes: Sequence[Episode]) -> set[str]:
    """The digests of toolsets that are logged with no parameters at all, though their calls have arguments."""
    return {
        episode.conversation.tools.digest
        for episode in episodes
        if episode.conversation.tools
        and not any(tool.parameters for tool in episode.conversation.tools.values())
        and any(call.parsed for call in episode.conversation.calls)
    }


def is_cut(tool: Tool) -> bool:
    return CUT in f"{tool.description} {tool.parameters}"


def completed(logged: Toolset, supplied: Toolset) -> Toolset:
    """The logged tools, with the supplied definition of each that is cut or has no parameters."""
    tools = []
    for name, tool in logged.items():
        is_lacking = is_cut(tool) or not tool.parameters
        tools.append(supplied[name] if is_lacking and name in supplied else tool)
    return logged if tools == [*logged.values()] else Toolset(tools)


def count_cut_agents(episodes: Sequence[Episode]) -> int:
    """The episodes whose system prompt or tools are cut, so that no live request looks like them."""
    toolsets = {episode.conversation.tools.digest: episode.conversation.tools for episode in episodes}
    cut = {digest for digest, tools in toolsets.items() if any(map(is_cut, tools.values()))}
    return sum(CUT in episode.conversation.system or episode.conversation.tools.digest in cut for episode in episodes)


def count_cut_messages(episodes: Sequence[Episode]) -> int:
    return sum(any(CUT in message.text for message in episode.conversation.messages) for episode in episodes)
