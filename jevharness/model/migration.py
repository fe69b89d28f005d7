"""Brings a stored model up to the current format."""

from __future__ import annotations

from jevharness.conversation import Json
from jevharness.deciders.learned.reading import SYSTEM, hidden_cue
from jevharness.model.prompt_learning import learn_prompt


def from_format_2(stored: Json) -> Json:
    """It does not know which results, requests and sources were usual, so it proves itself again in shadow."""
    for agent in stored["agents"]:
        for decider in filter(None, (agent["decider"], agent["exact"])):
            _hide_prompt_cues(decider)
        for standing in agent["standings"]:
            old = standing["profile"]
            prompt = learn_prompt({" ".join(old["prompt"]["runs"]): {""}})
            tools = agent["decider"]["tools"]
            standing["profile"] = {"llm": old["llm"], "output": old["output"], "prompt": prompt, "tools": tools}
            standing["habits"]["tools"] = {}
            standing["evidence"]["rung"] = None
            standing["migrated"] = True
    return stored | {"format": 3}


def _hide_prompt_cues(decider: Json) -> None:
    for slots in decider["lexicon"]["slots"].values():
        for slot in slots.values():
            for source in (source for source in slot["sources"] if source.startswith(f"{SYSTEM}|")):
                for key in [key for key in slot["cues"] if key.startswith((f"{source}<", f"{source}>"))]:
                    slot["cues"][source + hidden_cue(key.removeprefix(source))] = slot["cues"].pop(key)
