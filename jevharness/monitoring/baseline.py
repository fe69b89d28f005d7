"""How often an agent's tasks fail when they are left to the LLM, which episodes with local steps are held to."""

from __future__ import annotations

from typing import TYPE_CHECKING

from jevharness.storage.database import Database
from jevharness.storage.state import json_note, set_json_note

if TYPE_CHECKING:
    from jevharness.model.stored import Outcomes

MIN_OUTCOMES = 20
MIN_CONTROL = 5
MEMORY = 200
"""Control episodes. Older ones fade, since tasks can get harder for everyone."""
RISK = 0.1
ALLOWED_LOSS = 0.03
"""Of task success: a loss up to this counts as no worse."""


def add_control_outcome(database: Database, scope: str, success: bool) -> None:
    known, failed = _control_outcomes(database, scope)
    kept = min(1, (MEMORY - 1) / max(known, 1))
    set_json_note(database, _key(scope), {"known": kept * known + 1, "failed": kept * failed + (not success)})


def failure_limit(database: Database, scope: str, logged: Outcomes) -> float | None:
    """None if too few outcomes are known. The control group alone can raise it, but hardly lower it."""
    control_known, control_failed = _control_outcomes(database, scope)
    # Logs with no failure in them may have been picked for that.
    known = control_known + (logged.known if logged.failed else 0)
    failed = logged.failed + control_failed
    if known < MIN_OUTCOMES or failed >= known:
        return None
    # SciPy is slow to import, and most agents record no outcomes.
    from scipy.special import betaincinv

    highest = float(betaincinv(failed + 1, known - failed, 1 - RISK))
    lately = control_failed / control_known if control_known >= MIN_CONTROL else 0
    return max(highest, lately) + ALLOWED_LOSS


def _control_outcomes(database: Database, scope: str) -> tuple[float, float]:
    counts = json_note(database, _key(scope))
    return counts.get("known", 0), counts.get("failed", 0)


def _key(scope: str) -> str:
    return f"control outcomes {scope}"
