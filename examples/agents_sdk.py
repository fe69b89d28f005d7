"""The OpenAI Agents SDK. `OpenAIResponsesModel` and `set_default_openai_client` take the wrapped client too."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from rehearsal import POLICY, functions, rehearse

import jevharness

set_tracing_disabled(True)


def make_agent(url):
    client = jevharness.wrap(AsyncOpenAI(base_url=url, api_key="none"))
    model = OpenAIChatCompletionsModel("scripted", client)

    def serve(task):
        agent = Agent("shop", instructions=POLICY, model=model, tools=[*map(function_tool, functions(task.shop))])
        history, said = [], task.opening
        while said:
            result = Runner.run_sync(agent, [*history, {"role": "user", "content": said}])
            history, said = result.to_input_list(), task.answer(result.final_output)

    return serve


rehearse(make_agent)
