"""pydantic-ai. `OpenAIResponsesModel` and `AnthropicProvider(anthropic_client=...)` work the same way."""

from openai import AsyncOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from rehearsal import POLICY, functions, rehearse

import jevharness


def make_agent(url):
    client = jevharness.wrap(AsyncOpenAI(base_url=url, api_key="none"))
    model = OpenAIChatModel("scripted", provider=OpenAIProvider(openai_client=client))

    def serve(task):
        agent = Agent(model, instructions=POLICY, tools=functions(task.shop))
        history, said = [], task.opening
        while said:
            result = agent.run_sync(said, message_history=history)
            history, said = result.all_messages(), task.answer(result.output)

    return serve


rehearse(make_agent)
