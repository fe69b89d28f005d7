"""What each provider demands of a step that its model did not write. All such knowledge is in this table.

Call ids need no rule of their own: nine alphanumerics suit Mistral (exactly that), OpenAI (at most 40 characters),
Anthropic and Bedrock.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import Flag, auto
from functools import lru_cache
from typing import Any, NamedTuple


class Repair(Flag):
    NONE = 0
    THOUGHT_SIGNATURE = auto()
    REASONING_CONTENT = auto()
    POSITIONAL_IDS = auto()


class Rule(NamedTuple):
    name: str
    pattern: str
    """Matched against the model's name, then where it is served."""
    when: str = ""
    """The rule holds only in this state of thinking: "manual", or "on" for any but switched off."""
    repair: Repair = Repair.NONE
    opt_in: bool = False
    """No local steps unless `providers.allow` names the rule."""
    refuses_forced_tool: bool = False


_GEMINI_3 = r"gemini-(?:[3-9]|\d\d|(?:flash|pro|flash-lite)-latest)"

RULES = (
    # An unsigned call in the current turn is a 400. Google documents a placeholder for calls written by the client.
    Rule("gemini", _GEMINI_3, repair=Repair.THOUGHT_SIGNATURE),
    # Vertex takes the placeholder too, but warns that it lowers the model's quality.
    Rule("gemini_on_vertex", rf"(?=.*{_GEMINI_3}).*(?:vertex_ai|aiplatform)", opt_in=True),
    # The last assistant turn must open with a signed thinking block, or thinking is refused or silently switched off.
    Rule("claude_manual_thinking", r"claude|anthropic", "manual", opt_in=True, refuses_forced_tool=True),
    Rule("claude_5", r"claude-(?:(?:opus|sonnet)-5[.-]5|(?:fable|mythos)-5[.-][12])(?!\d)", refuses_forced_tool=True),
    # A tool call without reasoning_content is a 400 while thinking. Kimi also refuses "", but takes " ".
    Rule("deepseek", r"deepseek", "on", Repair.REASONING_CONTENT),
    Rule("deepseek_thinking", r"deepseek-(?!chat|v[23])", "on", refuses_forced_tool=True),
    Rule("kimi", r"kimi|moonshot", "on", Repair.REASONING_CONTENT),
    # The model reads a call's name from its id, and copies whatever form of id it finds in the history.
    Rule("kimi_k2", r"kimi-k2", repair=Repair.POSITIONAL_IDS),
    Rule("kimi_k3", r"kimi-k3", refuses_forced_tool=True),
)


class Demands(NamedTuple):
    repair: Repair
    opt_ins: frozenset[str]
    refuses_forced_tool: bool


def demands(request: Mapping[str, Any], served_at: str) -> Demands:
    """`served_at` is any text that tells where the request goes: a URL, or a router's deployments."""
    thinking = request.get("thinking")
    kind = str(thinking.get("type")) if isinstance(thinking, Mapping) else ""
    # litellm turns reasoning_effort into manual thinking for the Claude models that have no adaptive kind.
    if not kind and request.get("reasoning_effort") not in (None, "none"):
        kind = "enabled"
    return _demands(f"{request.get('model')} {served_at}".lower(), kind)


@lru_cache(maxsize=256)
def _demands(subject: str, thinking: str) -> Demands:
    states = {"": True, "manual": thinking == "enabled", "on": thinking != "disabled"}
    rules = [rule for rule in RULES if states[rule.when] and re.search(rule.pattern, subject[:2000])]
    repair = Repair.NONE
    for rule in rules:
        repair |= rule.repair
    opt_ins = frozenset(rule.name for rule in rules if rule.opt_in)
    return Demands(repair, opt_ins, any(rule.refuses_forced_tool for rule in rules))
