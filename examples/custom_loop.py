"""A hand-written agent loop, before and after `jevharness learn`. The LLM is a script on loopback, so no key is needed.

With your own agent, only the two marked lines are new.
"""

import subprocess
import sys
import tempfile

from openai import OpenAI

import jevharness  # new
from jevharness.gym.server import ScriptedLLM
from jevharness.gym.shop import POLICY, TOOLS
from jevharness.gym.tasks import make_task


def serve(client, task):
    messages = [{"role": "system", "content": POLICY}, {"role": "user", "content": task.opening}]
    while True:
        message = client.chat.completions.create(model="scripted", messages=messages, tools=TOOLS).choices[0].message
        messages.append(message)
        for call in message.tool_calls or []:
            result = task.shop.call(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        if not message.tool_calls:
            if (answer := task.answer(message.content)) is None:
                return
            messages.append({"role": "user", "content": answer})


with ScriptedLLM() as llm, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
    client = OpenAI(base_url=llm.url, api_key="none")
    client = jevharness.wrap(client, home=home)  # new

    for number in range(60):
        serve(client, make_task(f"monday {number}"))
    before = llm.calls
    subprocess.run(
        [sys.executable, "-m", "jevharness", "learn", "--home", home, "--read-only", "find_*,get_*"], check=True
    )
    for number in range(60):
        serve(client, make_task(f"tuesday {number}"))
    print(f"LLM calls for 60 tasks (scripted LLM): {before} before, {llm.calls - before} after")
