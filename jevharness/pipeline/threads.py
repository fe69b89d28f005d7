"""The stage that takes a thread over from the provider, where the stages after it would break one.

Anthropic fixes a thread's model, tools and `tool_choice`, and lets each reply be continued only once. So when the
settings call for such edits, the thread is never created. `chains` then holds the history, and sends it whole.
"""

from __future__ import annotations

from dataclasses import replace

from jevharness.formats.anthropic import THREADS
from jevharness.formats.caveats import THREAD
from jevharness.pipeline.narrowing.shortlist import may_narrow
from jevharness.pipeline.stages import Outgoing


class ThreadHolding:
    name = "holding of a thread"
    is_optional = False

    def edit(self, outgoing: Outgoing) -> Outgoing:
        request = outgoing.request
        if outgoing.format.chaining(request) is not THREADS:
            return outgoing
        if _may_be_edited(outgoing) and not THREADS.previous(request):
            return replace(outgoing, request={name: value for name, value in request.items() if name != THREAD})
        conversation = outgoing.conversation
        return replace(outgoing, conversation=replace(conversation, caveats=conversation.caveats | {THREAD}))


def _may_be_edited(outgoing: Outgoing) -> bool:
    if outgoing.incoming.is_off or outgoing.incoming.is_shadow:
        return False
    retrieval = outgoing.config.retrieval
    if retrieval.mode != "shadow" and may_narrow(outgoing.conversation.tools, retrieval.max_tools):
        return True
    points = outgoing.config.points
    is_guarded = "guard" in (points.tool.mode, points.argument.mode, points.terminate.mode)
    return bool(is_guarded or points.tool.force or points.tool.mode == "assist" or points.route.cheap_model)
