"""LangChain and LangGraph: wrap the chat model itself. `ChatAnthropic` works the same way."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from rehearsal import POLICY, functions, rehearse

import jevharness


def make_agent(url):
    model = jevharness.wrap(ChatOpenAI(model="scripted", base_url=url, api_key="none"))

    def serve(task):
        agent = create_agent(model, functions(task.shop), system_prompt=POLICY)
        history, said = [], task.opening
        while said:
            history = agent.invoke({"messages": [*history, {"role": "user", "content": said}]})["messages"]
            said = task.answer(history[-1].text)

    return serve


rehearse(make_agent)
