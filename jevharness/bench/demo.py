"""The whole cycle in a temporary home: record, learn, then run new tasks with and without jevharness."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from typing import IO

from openai import DefaultHttpxClient, OpenAI

from jevharness.bench.loop import run_task
from jevharness.clients import wrap
from jevharness.conversation import Json
from jevharness.errors import JevharnessError
from jevharness.gym.server import ScriptedLLM
from jevharness.gym.shop import READ_ONLY, TOOLS
from jevharness.gym.tasks import make_task
from jevharness.harness import Harness
from jevharness.importers.native import write_episodes
from jevharness.learning.findings import percent
from jevharness.learning.learn import learn
from jevharness.learning.suggestions import tools_in
from jevharness.storage import Home
from jevharness.storage.database import opened
from jevharness.storage.episodes import each_episode

RECORDED_TASKS = 150
NEW_TASKS = 100


def run_demo(seed: int, say: Callable[[str], None], logs: IO[bytes] | None = None) -> Json:
    # The demo must not write to a real journal.
    os.environ.pop("JEVHARNESS_JOURNAL", None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, ScriptedLLM() as llm:
        home = Home(folder)
        harness = Harness(folder)
        # A proxy in the environment could not reach this loopback server.
        plain = OpenAI(base_url=llm.url, api_key="none", http_client=DefaultHttpxClient(trust_env=False))
        wrapped = wrap(plain, harness=harness)

        def measure(client: OpenAI, purpose: str, tasks: int) -> Json:
            before = llm.calls

            def ask(request: Json) -> Json:
                return dict(client.chat.completions.create(**request).model_dump())

            request = {"model": "scripted", "tools": TOOLS}
            runs = [run_task(ask, make_task(f"{purpose} {seed} {number}"), request) for number in range(tasks)]
            harness.flush()
            llm_calls = llm.calls - before
            turns = sum(run.turns for run in runs)
            successes = sum(run.success for run in runs)
            return {"llm_calls": llm_calls, "local_steps": turns - llm_calls, "success": percent(successes, tasks)}

        say(f"1. Recording {RECORDED_TASKS} tasks in a shop, with a scripted LLM behind a wrapped OpenAI client.")
        measure(wrapped, "record", RECORDED_TASKS)
        if not home.journal_file.exists():
            raise JevharnessError("Nothing was recorded. Unset JEVHARNESS and run the demo again.")
        say(f"2. Learning from the journal, with {' and '.join(READ_ONLY)} declared read-only.")
        home.set_read_only(list(READ_ONLY))
        with opened(home.journal_file) as database:
            episodes = list(each_episode(database))
        if logs:
            write_episodes(episodes, logs)
        config = home.config()
        if model := learn(episodes, config.tools.permitted(tools_in(episodes)), config).model:
            home.models.install(model)
        say(f"3. Running {NEW_TASKS} new tasks, without and with jevharness.")
        before = measure(plain, "new", NEW_TASKS)
        after = measure(wrapped, "new", NEW_TASKS)
    saved = percent(before["llm_calls"] - after["llm_calls"], before["llm_calls"])
    return {"llm": "scripted", "tasks": NEW_TASKS, "before": before, "after": after, "calls_saved": saved}
