"""A hand-written agent loop, before and after `jevharness learn`. The LLM is a script on loopback, so no key is needed.

With your own agent, only the two marked lines are new.
"""

from openai import OpenAI
from rehearsal import POLICY, TOOLS, rehearse

import jevharness  # new


def make_agent(url):
    client = OpenAI(base_url=url, api_key="none")
    client = jevharness.wrap(client)  # new
    return lambda task: serve(client, task)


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


rehearse(make_agent)
