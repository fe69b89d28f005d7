"""A harness of your own that asks at all eight points, before and after `jevharness learn`.

It needs no key: a script stands in for the LLMs, and the labels come from the rules of the game. So the figures show
what each mode does to a loop, not what a real agent would save.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from every_point_world import FACTS, TOOLS, Errand, scripted_llm

from jevharness import Copy, Harness

ERRANDS = 70
MAX_STEPS = 10
# At the default of 1%, a local ending would take 230 errands to prove.
CALIBRATION = {"max_write_error": 0.05}
LIVE = {
    "tool": {"mode": "guard"},
    "argument": {"mode": "cascade"},
    "action": {"mode": "cascade"},
    "terminate": {"mode": "cascade"},
    "route": {"mode": "cascade"},
    "reflect": {"mode": "trigger"},
    "memory_write": {"mode": "trigger"},
    "memory_read": {"mode": "trigger"},
}
SHADOW = {point: {"mode": "shadow"} for point in LIVE} | {"route": {"mode": "shadow", "sample": 0.5}}


class Agent:
    def __init__(self, harness):
        self.harness, self.tally = harness, Counter()

    def run(self, errand):
        memory = [heard for heard in errand.overheard if self.trigger("memory_write", heard, heard in FACTS.values())]
        self.tally["memories stored"] += len(memory)
        log = [errand.goal]
        for _ in range(MAX_STEPS):
            tool = self.choose("tool", log, TOOLS, errand.best_tool)
            if tool == "enter_house" and errand.read:
                log.append(self.play(errand.house, memory))
            else:
                log.append(errand.call(tool, self.choose("argument", log, Copy(r"[A-Z]\d{4}"), errand.order)))
            if self.choose("terminate", log, None, errand.delivered):
                break
        return errand.delivered

    def play(self, house, memory):
        log = [f"Fetch the {house.thing} from the {house.room}.", "You are in the hall."]
        while not house.won and len(log) < MAX_STEPS:
            known = self.recall(log, memory, house.needed_fact)
            log.append(house.play(self.choose("action", log, house.actions, house.best_action(known))))
            if log[-1].startswith("Failed") and self.trigger("reflect", "\n".join(log), house.stuck):
                self.tally["reflections"] += 1
        return log[-1]

    def choose(self, point, log, options, right):
        """Serves replace, cascade, assist, guard and shadow alike, so the mode is only a setting."""
        state = "\n".join(log)
        decision = self.harness.decide(point, state, options)
        choice = decision.answer
        if not decision.decided:
            choice = self.ask_llm(point, state, decision.options, right)
            self.harness.taken(decision, choice)
        if decision.mode == "guard":
            checked = self.harness.decide(point, state, options, proposed=choice)
            if not checked.approved:
                choice = self.ask_llm(point, state, decision.options, right, checked.objection)
        self.harness.label(decision, right)
        self.tally[f"wrong at {point}"] += choice != right
        return choice

    def ask_llm(self, point, *question):
        route = self.harness.decide("route", f"{question[0]}\nChoose the {point}.")
        model = "cheap" if route.answer else "strong"
        answer = scripted_llm(model, point, *question)
        self.tally.update([f"{model} LLM calls", f"LLM calls at {point}"])
        self.tally[f"options shown at {point}"] += len(question[1])
        if route.sampled:
            self.tally["sampled LLM calls"] += 1
            self.harness.label(route, scripted_llm("cheap", point, *question) == answer)
        return answer

    def trigger(self, point, state, needed):
        decision = self.harness.decide(point, state)
        self.harness.label(decision, needed)
        return decision.fire

    def recall(self, log, memory, needed):
        decision = self.harness.decide("memory_read", "\n".join(log), memory)
        self.harness.label(decision, needed)
        entries = [] if not decision.fire else [decision.answer] if decision.decided else decision.options
        self.tally["memories read"] += len(entries)
        return entries


def work(home, points, day, errands=ERRANDS):
    """Run a day's errands with these settings, and count what happened."""
    (Path(home) / "jevharness.yaml").write_text(json.dumps({"points": points, "calibration": CALIBRATION}))
    agent = Agent(Harness(home))
    for name in (f"{day} {number}" for number in range(errands)):
        with agent.harness.episode(name) as episode:
            delivered = agent.run(Errand(name))
            episode.outcome(delivered)
        agent.tally["errands done"] += delivered
    agent.harness.flush()
    return agent.tally


def teach(home):
    work(home, SHADOW, "monday")
    subprocess.run([sys.executable, "-m", "jevharness", "learn", "--home", home], check=True, stdin=subprocess.DEVNULL)


def main():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        teach(home)
        before, after = work(home, SHADOW, "tuesday"), work(home, LIVE, "tuesday")
    print(f"\n{ERRANDS} new errands. The LLMs are a script.\n{'':20}{'shadow':>8}{'live':>8}")
    calls = ["strong LLM calls", "cheap LLM calls", "sampled LLM calls"]
    for row in ["errands done", *calls, "wrong at tool", "reflections", "memories stored", "memories read"]:
        print(f"{row:20}{before[row]:8}{after[row]:8}")


if __name__ == "__main__":
    main()
