"""What learning found, in one line."""

from __future__ import annotations

from jevharness.conversation import Json


def account_of(found: Json) -> str:
    if found["worse_than_current"]:
        return "The current decider does better, and stays."
    if found["calls_saved"]:
        return f"It saves {found['calls_saved']}% of LLM calls in replay."
    if found["points"] and not found["profiles"]:
        return f"Learned the points {', '.join(found['points'])}."
    if not found["read_only"]:
        return "None of their tools is declared read-only."
    if blockers := [blocker for profile in found["profiles"] for blocker in profile["blockers"]]:
        return f"{blockers[0]['name']} is in the way. {blockers[0]['cure']}"
    if found["more_tasks_needed"]:
        return f"It takes about {found['more_tasks_needed']:,} more tasks."
    return "The decider is not sure enough of any lookup."
