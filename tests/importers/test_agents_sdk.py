"""The real OpenAI Agents SDK, traced by the processor that docs/reference/logs.md gives."""

import asyncio
import json
import re
from pathlib import Path

import agents
import pytest
from openai import AsyncOpenAI

from jevharness.formats import CHAT
from jevharness.importers import read_logs
from tests.support import SYSTEM, TOOLS, episode, request

MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "logs.md"


@pytest.fixture
def traced():
    """Only to a file: the SDK's own exporter is taken away first."""
    agents.set_trace_processors([])
    agents.set_tracing_disabled(False)
    exec(re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1], {})
    yield
    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("model", [agents.OpenAIChatCompletionsModel, agents.OpenAIResponsesModel])
def test_a_traced_run_reads_as_it_was_sent(traced, provider, model, streamed):
    messages = episode(1)
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    provider.answer = lambda chat: messages[len(chat["messages"])]

    async def invoke(context, _):
        return results[context.tool_call_id]

    async def run():
        tools = [
            agents.FunctionTool(*(each["function"][key] for key in ("name", "description", "parameters")), invoke)
            for each in json.loads(json.dumps(TOOLS))
        ]
        llm = model("gpt-4o", AsyncOpenAI(base_url=provider.url, api_key="none"))
        agent = agents.Agent("library", instructions=SYSTEM, tools=tools, model=llm)
        if not streamed:
            return await agents.Runner.run(agent, messages[1]["content"])
        async for _ in agents.Runner.run_streamed(agent, messages[1]["content"]).stream_events():
            pass

    asyncio.run(run())
    [found] = read_logs([Path("traces.jsonl")], None, pytest.fail).episodes
    sent = CHAT.parse(request(11, 1))
    assert (found.conversation.messages, found.conversation.llm) == (sent.messages, "gpt-4o")
    assert [(call.usage.prompt, call.usage.cached, call.seconds > 0) for call in found.billed] == [(100, 60, True)] * 5
    # The scripted provider, unlike OpenAI's, does not repeat the prompt and tools in a response.
    if model is agents.OpenAIChatCompletionsModel:
        assert (found.conversation.system, found.conversation.tools.digest) == (SYSTEM, sent.tools.digest)
