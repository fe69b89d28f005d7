"""What the examples share: a shop, a scripted LLM on loopback, and a run before and after `jevharness learn`."""

import functools
import json
import os
import subprocess
import sys
import tempfile

from jevharness.gym.server import ScriptedLLM
from jevharness.gym.shop import POLICY, TOOLS
from jevharness.gym.tasks import make_task

__all__ = ["POLICY", "TOOLS", "functions", "rehearse"]
TASKS = 30


def functions(shop):
    """The shop's tools as plain functions, which frameworks turn into schemas."""

    def as_json(method):
        @functools.wraps(method, assigned=("__name__", "__doc__", "__annotations__"))
        def function(*arguments, **named):
            return json.dumps(method(*arguments, **named))

        return function

    return [as_json(getattr(shop, tool["function"]["name"])) for tool in TOOLS]


def rehearse(make_agent):
    """`make_agent` takes the LLM's URL, and returns a function that serves one customer."""
    with ScriptedLLM() as llm, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        os.environ["JEVHARNESS_HOME"] = home
        serve = make_agent(llm.url)

        def llm_calls(day):
            start = llm.calls
            for number in range(TASKS):
                task = make_task(f"{day} {number}")
                serve(task)
                assert task.shop.writes == task.writes
            return llm.calls - start

        before = llm_calls("monday")
        subprocess.run([sys.executable, "-m", "jevharness", "learn", "--read-only", "find_*,get_*"], check=True)
        print(f"Calls to the scripted LLM for {TASKS} tasks: {before} before, {llm_calls('tuesday')} after")
