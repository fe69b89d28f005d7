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
    """Matched against the model's name, then where it is served, then the format's name."""
    when: str = ""
    """The rule holds only in this state of thinking: "manual", or "on" for any but switched off."""
    repair: Repair = Repair.NONE
    cure: str = ""
    """If there is one, the rule forbids local steps unless `providers.allow` names it."""
    refuses_forced_tool: bool = False


PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
_GEMINI_3 = r"gemini-(?:[3-9]|\d\d|(?:flash|pro|flash-lite)-latest)"

RULES = (
    # An unsigned call in the current turn is a 400. Google documents a placeholder for calls written by the client.
    Rule("gemini", _GEMINI_3, repair=Repair.THOUGHT_SIGNATURE),
    # In Gemini's own format, a name that we do not know is a gateway's or a tuned model's, so it may be such a model.
    Rule("gemini_by_another_name", r"^(?!.*gemini-[12]\.).* gemini$", repair=Repair.THOUGHT_SIGNATURE),
    # Vertex takes the placeholder too, but warns that it lowers the model's quality.
    Rule("gemini_on_vertex", rf"(?=.*{_GEMINI_3}).*(?:vertex_ai|aiplatform)", cure="Use the Gemini API"),
    # The last assistant turn must open with a signed thinking block, or thinking is refused or silently switched off.
    Rule(
        "claude_manual_thinking", r"claude|anthropic", "manual", cure="Use adaptive thinking", refuses_forced_tool=True
    ),
    Rule("claude_5", r"claude-(?:(?:opus|sonnet)-5[.-]5|(?:fable|mythos)-5[.-][12])(?!\d)", refuses_forced_tool=True),
    # A tool call without reasoning_content is a 400 while thinking. Kimi also refuses "", but takes " ".
    Rule("deepseek", r"deepseek", "on", Repair.REASONING_CONTENT),
    Rule("deepseek_thinking", r"deepseek-(?!chat|v[23])", "on", refuses_forced_tool=True),
    # Kimi K2 thinks only in its Thinking edition, and from K2.5 on.
    Rule("kimi", r"kimi-(?:\S*thinking|k2[.p][5-9]|k[3-9]|for-coding|latest)", "on", Repair.REASONING_CONTENT),
    # The model reads a call's name from its id, and copies whatever form of id it finds in the history.
    Rule("kimi_k2", r"kimi-k2", repair=Repair.POSITIONAL_IDS),
    Rule("kimi_k3", r"kimi-k3", refuses_forced_tool=True),
)
OPT_IN_RULES = {rule.name: rule.cure for rule in RULES if rule.cure}

_ADAPTIVE_CLAUDE = re.compile(r"claude-(?:[a-z]+-(?:4[.-][6-9]|[5-9]|latest)(?!\d)|mythos|fable)")
_CLAUDE = re.compile(r"claude-\S*")


class Demands(NamedTuple):
    repair: Repair
    opt_ins: frozenset[str]
    refuses_forced_tool: bool


def demands(request: Mapping[str, Any], served_at: str) -> Demands:
    """`served_at` is any text that tells where the request goes: a URL, or a router's deployments."""
    thinking = request.get("thinking")
    kind = str(thinking.get("type")) if isinstance(thinking, Mapping) else ""
    subject = f"{request.get('model')} {served_at}".lower()[:2000]
    if not kind and request.get("reasoning_effort") not in (None, "none"):
        kind = "adaptive" if _thinks_adaptively(subject) else "enabled"
    return _demands(subject, kind)


def _thinks_adaptively(subject: str) -> bool:
    """litellm turns reasoning_effort into manual thinking only for a Claude that has no adaptive kind."""
    models = _CLAUDE.findall(subject)
    return bool(models) and all(map(_ADAPTIVE_CLAUDE.match, models))


@lru_cache(maxsize=256)
def _demands(subject: str, thinking: str) -> Demands:
    states = {"": True, "manual": thinking == "enabled", "on": thinking != "disabled"}
    rules = [rule for rule in RULES if states[rule.when] and re.search(rule.pattern, subject)]
    repair = Repair.NONE
    for rule in rules:
        repair |= rule.repair
    # These hosts serve other makers' models, and refuse a field that their own API does not have.
    if "groq" in subject or "cerebras" in subject:
        repair &= ~Repair.REASONING_CONTENT
    opt_ins = frozenset(rule.name for rule in rules if rule.cure)
    return Demands(repair, opt_ins, any(rule.refuses_forced_tool for rule in rules))
