"""The real frameworks, in the formats and manners that the examples do not cover."""

import asyncio
import json
import re

import pytest
from openai import AsyncOpenAI

from jevharness import wrap
from tests.support import STRING, SYSTEM, TOOLS, episode, learn, librarian, says, step, tool, user

RECORDED = episode(900)
RESULTS = {RECORDED[i]["tool_calls"][0]["function"]["name"]: RECORDED[i + 1]["content"] for i in (2, 4, 6, 8)}
QUESTION = RECORDED[1]["content"]
FUNCTIONS = [each["function"] for each in TOOLS]


@pytest.fixture
def client(provider, home):
    provider.answer = librarian.llm
    return wrap(AsyncOpenAI(base_url=provider.url, api_key="k"), home)


def sdk_agent(client, functions, result):
    import agents

    async def invoke(context, arguments):
        return result(context.tool_name, json.loads(arguments))

    agents.set_tracing_disabled(True)
    tools = [agents.FunctionTool(f["name"], f["description"], f["parameters"], invoke) for f in functions]
    return agents.Agent(
        "library", instructions=SYSTEM, tools=tools, model=agents.OpenAIResponsesModel("gpt-4o", client)
    )


@pytest.mark.parametrize("chained", [False, True])
@pytest.mark.parametrize("streamed", [False, True])
def test_agents_sdk_on_responses(client, provider, chained, streamed):
    from agents import Runner

    async def main():
        agent = sdk_agent(client, FUNCTIONS, lambda name, _: RESULTS[name])
        if not streamed:
            return await Runner.run(agent, QUESTION, auto_previous_response_id=chained)
        result = Runner.run_streamed(agent, QUESTION, auto_previous_response_id=chained)
        assert [event async for event in result.stream_events()]
        return result

    assert asyncio.run(main()).final_output == "It is renewed."
    assert (len(provider.received), provider.refusals) == (2, [])


def test_a_task_of_nine_turns_finishes_within_a_limit_of_ten(provider, tmp_path):
    """Four of the turns hold three lookups each, which must not become twelve turns."""
    from agents import Runner

    def recorded(n):
        messages = [episode(0)[0], user(f"Audit shelf S{n}0")]
        for shelf in range(4):
            books = [f"B{n}{shelf}{k}" for k in range(3)]
            following = {"next": f"S{n}{shelf + 1}"} if shelf < 3 else {}
            opened = [step("get_book", {"title": "A book"}, book=book) for book in books]
            messages += step("get_shelf", {"books": books} | following, shelf=f"S{n}{shelf}")
            messages += [opened[0][0] | {"tool_calls": [each[0]["tool_calls"][0] for each in opened]}]
            messages += [each[1] for each in opened]
        return [*messages, says("All there.")]

    def llm(chat):
        made = str([message.get("tool_calls") for message in chat["messages"]])
        for message in recorded(777):
            left = [c for c in message.get("tool_calls", []) if re.search(r"\w777\d+", c["id"])[0] not in made]
            if left:
                return message | {"tool_calls": left}
        return says("All there.")

    tools = [tool("get_shelf", "A shelf.", shelf=STRING), tool("get_book", "A book.", book=STRING)]
    results = {m["tool_call_id"].rpartition("_")[2]: m["content"] for m in recorded(777) if m["role"] == "tool"}
    provider.answer = llm
    client = wrap(
        AsyncOpenAI(base_url=provider.url, api_key="k"), learn(tmp_path, map(recorded, range(100, 130)), tools=tools)
    )
    agent = sdk_agent(
        client, [each["function"] for each in tools], lambda _, given: results[next(iter(given.values()))]
    )
    assert asyncio.run(Runner.run(agent, "Audit shelf S7770", max_turns=10)).final_output == "All there."
    assert len(provider.received) < 9


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("format", ["responses", "anthropic"])
def test_pydantic_ai(client, provider, home, format, streamed):
    from anthropic import AsyncAnthropic
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    if format == "responses":
        model = OpenAIResponsesModel("gpt-4o", provider=OpenAIProvider(openai_client=client))
    else:
        claude = wrap(AsyncAnthropic(base_url=provider.origin, api_key="k"), home)
        model = AnthropicModel("gpt-4o", provider=AnthropicProvider(anthropic_client=claude))
    tools = [
        Tool.from_schema(lambda result=RESULTS[f["name"]], **_: result, f["name"], f["description"], f["parameters"])
        for f in FUNCTIONS
    ]

    async def main():
        agent = Agent(model, instructions=SYSTEM, tools=tools)
        if not streamed:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()

    assert asyncio.run(main()) == "It is renewed."
    assert (len(provider.received), provider.refusals) == (2, [])


@pytest.mark.parametrize("manner", ["invoke", "ainvoke", "stream"])
@pytest.mark.parametrize("format", ["chat", "responses", "chained", "anthropic"])
def test_langchain_in_one_line(provider, home, format, manner):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    provider.answer = librarian.llm
    if format == "anthropic":
        model = ChatAnthropic(model="gpt-4o", base_url=provider.origin, api_key="k")
    else:
        modes = {"use_responses_api": format != "chat", "use_previous_response_id": format == "chained"}
        model = ChatOpenAI(model="gpt-4o", base_url=provider.url, api_key="k", **modes)
    model = wrap(model.bind_tools(TOOLS), home) if manner == "invoke" else wrap(model, home).bind_tools(TOOLS)
    assert wrap(model) is model

    async def main():
        messages = RECORDED[:2]
        while True:
            if manner == "stream":
                first, *rest = model.stream(messages)
                reply = sum(rest, first)
            else:
                reply = model.invoke(messages) if manner == "invoke" else await model.ainvoke(messages)
            if not reply.tool_calls:
                return reply.text
            messages += [
                reply,
                *({"role": "tool", "tool_call_id": c["id"], "content": RESULTS[c["name"]]} for c in reply.tool_calls),
            ]

    assert asyncio.run(main()) == "It is renewed."
    assert (len(provider.received), provider.refusals) == (2, [])
