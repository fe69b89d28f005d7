"""What a request holds beyond a plain tool loop, by name, and whether that keeps it from a local reply.

The tables list what is known to be harmless. Anything else is a caveat:

| Name | Stands for |
|---|---|
| `moderation`, `reasoning.mode` | A field of the request |
| `tools.allowed_callers`, `tools.web_search` | A field of a tool, or a tool that is not a function |
| `item.web_search_call` | A kind of item in the history |
| `pending.mcp_approval_response` | Such an item that the provider has yet to act on |
| `claude_manual_thinking` | A provider's rule |
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from jevharness.config import ProviderSettings
from jevharness.conversation import Conversation, Json
from jevharness.formats.rules import OPT_IN_RULES
from jevharness.reasons import Reason

ITEM = "item."
PENDING = "pending."
REFUSED_FORCED_TOOL = "forced_tool"
AMBIGUOUS_TOOLS = "tools.same_name"
THREAD = "thread"
"""One that the provider holds, whose model and tools are fixed. On a request, one of a kind that we do not know."""
MAX_NAME = 80

_OBEYED = """model messages input system instructions prompt previous_response_id tools tool_choice parallel_tool_calls
    response_format output_format stream contents system_instruction response_mime_type response_schema
    response_json_schema"""
_SAMPLING = """temperature top_p top_k min_p seed stop stop_sequences frequency_penalty presence_penalty
    repetition_penalty logit_bias prediction verbosity reasoning_effort include include_reasoning truncation
    max_tool_calls media_resolution safety_settings"""
_ACCOUNTING = """user metadata store service_tier speed safety_identifier user_profile_id workspace_id inference_geo
    cache_control prompt_cache_key prompt_cache_retention anthropic_version anthropic_beta betas labels"""
_CLIENT = """api_key api_base base_url api_version api_type organization deployment_id custom_llm_provider client
    headers extra_headers extra_query timeout request_timeout stream_timeout max_retries num_retries fallbacks
    drop_params additional_drop_params allowed_openai_params caching cache tags"""
HARMLESS_FIELDS = frozenset(f"{_OBEYED} {_SAMPLING} {_ACCOUNTING} {_CLIENT}".split())
HARMLESS_WITHIN = {
    "output_config": {"effort", "format"},
    "prompt_cache_options": {"mode", "ttl"},
    "reasoning": {"effort", "summary", "generate_summary", "context", "enabled", "exclude", "max_tokens"},
    "stream_options": {"include_usage", "include_obfuscation"},
    "text": {"format", "verbosity"},
    "thinking": {"type", "budget_tokens", "display", "block_binding"},
    "thinking_config": {"include_thoughts", "thinking_budget", "thinking_level"},
}
HARMLESS_TOOL_FIELDS = frozenset(
    """type function name title description parameters input_schema inputSchema output_schema outputSchema strict
    annotations cache_control eager_input_streaming input_examples""".split()
)
_TOKEN_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")

HISTORY_AT_PROVIDER = frozenset(
    {"conversation", "background", THREAD, "item_reference", "cached_content", "continuation_token"}
)
"""The provider holds the history, or the caller polls it for the reply. It would miss a step of ours."""
NO_HIDDEN_TURNS = HISTORY_AT_PROVIDER | {"n", "functions", "stream_function_call_arguments"}
"""They would end up in the provider's own history, or there are several replies, or calls that we do not read."""
_OTHER_OUTPUT = """logprobs top_logprobs audio modalities function_call web_search_options compaction
    prompt_cache_options.prewarm"""
_PROVIDER_CHECKS = "moderation guardrails guardrailConfig model_armor_config tools.allowed_callers"
PROVIDER_ONLY = NO_HIDDEN_TURNS.union(
    _OTHER_OUTPUT.split(), _PROVIDER_CHECKS.split(), _TOKEN_LIMITS, [REFUSED_FORCED_TOOL, AMBIGUOUS_TOOLS]
)


class Blocker(NamedTuple):
    """The caveat that keeps a conversation from local steps."""

    name: str
    reason: Reason
    cure: str


def blocker_of(conversation: Conversation, providers: ProviderSettings, usual: Collection[str] = ()) -> Blocker | None:
    """For a live request or a recorded episode. `usual` holds the caveats of the agent's recorded requests."""
    blockers = (blocker_named(name) for name in sorted(conversation.caveats, key=_gravity))
    for blocker in blockers:
        if blocker.reason is Reason.PROVIDER_RULE and blocker.name in providers.allow:
            continue
        if blocker.reason is Reason.UNKNOWN_FIELD and (blocker.name in usual or blocker.name in providers.harmless):
            continue
        return blocker
    return None


def blocker_named(name: str) -> Blocker:
    """What a name in the journal's `blocked_by` means."""
    if name in OPT_IN_RULES:
        return Blocker(name, Reason.PROVIDER_RULE, f"{OPT_IN_RULES[name]}, or add {name} to providers.allow.")
    if name == REFUSED_FORCED_TOOL:
        return Blocker(name, Reason.PROVIDER_RULE, "This LLM refuses a forced tool. Leave tool_choice out.")
    if name == AMBIGUOUS_TOOLS:
        return Blocker(name, Reason.REQUEST_FORBIDS, "Two different tools have the same name. Rename one.")
    if needs_provider(name):
        return Blocker(name, Reason.REQUEST_FORBIDS, "Only the provider can answer that. Leave it out where you can.")
    cure = f"Run `jevharness learn` on requests that have it, or add {name} to providers.harmless."
    return Blocker(name, Reason.UNKNOWN_FIELD, cure)


def _gravity(name: str) -> tuple[bool, bool, str]:
    return not needs_provider(name), name not in OPT_IN_RULES, name


def needs_provider(name: str) -> bool:
    return name in PROVIDER_ONLY or name.startswith(PENDING)


def merged_caveats(first: frozenset[str], second: frozenset[str]) -> frozenset[str]:
    """Of two requests in one episode. What sent only one of them to the provider says nothing of the episode."""
    return (first & second) | {name for name in first ^ second if not needs_provider(name)}


def field_caveats(request: Mapping[str, Any]) -> Iterator[str]:
    for name, value in request.items():
        if name in HARMLESS_FIELDS or _is_default(name, value):
            continue
        if name == "extra_body" and isinstance(value, Mapping):
            yield from field_caveats(value)
        elif name in HARMLESS_WITHIN and isinstance(value, Mapping):
            inner = {f"{name}.{key}": value[key] for key in value.keys() - HARMLESS_WITHIN[name]}
            yield from field_caveats(inner)
        else:
            yield str(name)[:MAX_NAME]


def _is_default(name: str, value: Any) -> bool:
    if value is None:
        return True
    if name in _TOKEN_LIMITS:
        # A request for no token, or one, only fills the provider's cache.
        return not isinstance(value, int) or value > 1
    if name == "n":
        return bool(value == 1)
    if name == "modalities":
        return value in (["text"], ("text",), [])
    if name in PROVIDER_ONLY:
        # An empty object switches such a feature on with its defaults.
        return not value and not isinstance(value, Mapping)
    return isinstance(value, list | tuple | Mapping) and not value


def tool_caveats(definition: Json) -> Iterator[str]:
    kind = str(definition.get("type") or "function").strip().lower()
    fields = definition | (definition.get("function") or {})
    if fields.get("allowed_callers") not in (None, ["direct"]):
        yield "tools.allowed_callers"
    if kind != "function" and "input_schema" not in fields:
        yield f"tools.{kind}"[:MAX_NAME]
        return
    for name in fields.keys() - HARMLESS_TOOL_FIELDS - {"allowed_callers"}:
        if fields[name]:
            yield f"tools.{name}"[:MAX_NAME]


class ItemCaveats:
    """Collects the kinds of item that are not known to be harmless, while a format reads a history."""

    def __init__(self) -> None:
        self._settled: set[str] = set()
        self._pending: set[str] = set()

    def add(self, kind: object) -> None:
        self._pending.add(str(kind)[:MAX_NAME])

    def settle(self) -> None:
        """The LLM has replied since."""
        if self._pending:
            self._settled |= self._pending
            self._pending.clear()

    @property
    def names(self) -> set[str]:
        return {ITEM + kind for kind in self._settled} | {PENDING + kind for kind in self._pending}
