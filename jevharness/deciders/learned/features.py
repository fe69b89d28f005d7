"""The numbers that describe a candidate call to the trees. A model stores the names of those that it uses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jevharness.deciders.learned.forest import Floats, Rows


class ToolFeatures(NamedTuple):
    """Of the conversation so far, as it bears on one tool. Here and below, -1 means that there is no such thing."""

    after_user: float
    after_itself: float
    after_failure: float
    user_turns: float
    messages_since_user: float
    calls: float
    tools_called: float
    own_calls: float
    writes: float
    wrote_this_turn: float
    own_calls_this_turn: float
    own_last_failed: float
    last_relevance: float
    best_relevance: float
    last_echoes: float
    best_echoes: float
    names_sought: float
    names_not_found: float
    names_found_nowhere: float
    agent_asked: float
    description_fit: float
    description_fit_gap: float
    """Behind the tool that fits the user's last message best."""
    description_fit_earlier: float
    request_words: float


class CallFeatures(NamedTuple):
    """Of one call, among the others of its tool."""

    rivals: float
    rivals_said: float
    best_name_said: float
    joint_score: float
    relative_score: float
    name_said_gap: float
    parameters: float
    same_message: float
    same_record: float
    adjacent: float
    same_sentence: float
    newest_age: float
    newest_turns_since: float
    copied_score: float
    """The least sure of the arguments that are not constants."""
    words_said: float
    words_said_gap: float
    words_just_said_gap: float


class ValueFeatures(NamedTuple):
    """Of one argument. A call has those of its least sure one."""

    score: float = 1.0
    rate: float = 1.0
    shape_share: float = 1.0
    from_user: float = 0
    from_result: float = 0
    said_by_user: float = 0
    said_by_agent: float = 0
    age: float = -1
    turns_since: float = -1
    first_turns_since: float = -1
    since_write: float = 0
    used_here: float = 0
    used_elsewhere: float = 0
    position: float = 0
    siblings: float = 0
    siblings_used: float = 0
    siblings_skipped: float = 0
    siblings_said: float = 0
    name_said: float = -1
    name_just_said: float = -1
    name_spoken: float = -1
    sentences: float = 0
    values_used: float = 0
    values_used_said: float = 0
    origin_said: float = 0
    origin_relevance: float = 0
    origin_echoes: float = 0
    origin_calls: float = 0
    value_said: float = -1
    """The share of its own words that the user said."""
    value_just_said: float = -1
    value_words: float = 0
    is_constant: float = 0


TEXT_SCORES = ("head_odds", "soon_odds", "about_odds", "tool_odds")
"""The logistic models' log-odds."""
TEXT_GAPS = ("head_gap", "tool_gap")
"""Behind the best of the tool's other heads, and of all tools."""
NAMES = (*ToolFeatures._fields, *CallFeatures._fields, *ValueFeatures._fields, *TEXT_SCORES, *TEXT_GAPS)

IS_TOOL = "is "
AFTER_TOOL = "after "


def tool_columns(tools: Sequence[str]) -> list[str]:
    return [kind + tool for kind in (IS_TOOL, AFTER_TOOL) for tool in tools]


def whole_rows(rows: Rows, scores: Floats, tools: Sequence[int], last_tool: int, tool_count: int) -> Rows:
    """One state's candidates in the order of NAMES and then of `tool_columns`. Tools are given by number."""
    whole = np.zeros((len(rows), len(NAMES) + 2 * tool_count), np.float32)
    gaps = len(NAMES) - len(TEXT_GAPS)
    whole[:, : rows.shape[1]] = rows
    whole[:, rows.shape[1] : gaps] = scores
    best_heads = np.full(tool_count, -np.inf)
    np.maximum.at(best_heads, tools, scores[:, 0])
    whole[:, gaps] = scores[:, 0] - best_heads[tools]
    whole[:, gaps + 1] = scores[:, 3] - scores[:, 3].max()
    whole[np.arange(len(rows)), len(NAMES) + np.asarray(tools)] = 1
    if last_tool >= 0:
        whole[:, len(NAMES) + tool_count + last_tool] = 1
    return whole
