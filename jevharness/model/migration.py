"""Brings a stored model up to the current format."""

from __future__ import annotations

from jevharness.conversation import Json
from jevharness.deciders.learned.features import tool_columns
from jevharness.deciders.learned.reading import SYSTEM, hidden_cue
from jevharness.model.prompt_learning import learn_prompt
from jevharness.retrieval.usage import Usage
from jevharness.text.privacy import MIN_TASKS

FORMAT_2_FEATURES = """after_user after_itself after_failure user_turns messages_since_user calls tools_called own_calls
    writes wrote_this_turn own_calls_this_turn own_last_failed last_relevance best_relevance last_echoes best_echoes
    names_sought names_not_found names_found_nowhere agent_asked rivals rivals_said best_name_said joint_score
    relative_score name_said_gap parameters same_message same_record adjacent same_sentence newest_age
    newest_turns_since score rate shape_share from_user from_result said_by_user said_by_agent age turns_since
    first_turns_since since_write used_here used_elsewhere position siblings siblings_used siblings_skipped
    siblings_said name_said name_just_said name_spoken sentences values_used values_used_said origin_said
    origin_relevance origin_echoes origin_calls head_odds soon_odds about_odds""".split()


def from_format_2(stored: Json) -> Json:
    """It does not know which results, requests and sources were usual, so it proves itself again in shadow."""
    for agent in stored["agents"]:
        agent["profiles"] = agent.pop("standings")
        for decider in filter(None, (agent["decider"], agent["exact"])):
            _hide_prompt_cues(decider)
            decider["text_models"] = decider.pop("readings")
            decider["columns"] = [*tool_columns(decider["tools"]), *FORMAT_2_FEATURES]
        for calibrated in agent["profiles"]:
            old = calibrated["profile"]
            prompt = learn_prompt({" ".join(old["prompt"]["runs"]): {""}})
            tools = agent["decider"]["tools"]
            calibrated["profile"] = {"llm": old["llm"], "output": old["output"], "prompt": prompt, "tools": tools}
            calibrated["habits"]["tools"] = {}
            _rename_evidence(calibrated)
            calibrated["migrated"] = True
    if stored.get("usage"):
        stored["usage"] = Usage.model_validate(stored["usage"]).without_rare(MIN_TASKS)
    return stored | {"format": 3}


def _rename_evidence(calibrated: Json) -> None:
    """The chosen thresholds are dropped, which leaves the profile in shadow."""
    calibrated["writes"] = calibrated.pop("licences")
    del calibrated["evidence"]["rung"]
    for point in calibrated["evidence"]["curve"]:
        point["threshold_pair"] = point.pop("rung")


def _hide_prompt_cues(decider: Json) -> None:
    for slots in decider["lexicon"]["slots"].values():
        for slot in slots.values():
            for source in (source for source in slot["sources"] if source.startswith(f"{SYSTEM}|")):
                for key in [key for key in slot["cues"] if key.startswith((f"{source}<", f"{source}>"))]:
                    slot["cues"][source + hidden_cue(key.removeprefix(source))] = slot["cues"].pop(key)
