import json

import pytest
from anthropic import Anthropic
from openai import AsyncOpenAI

from jevharness import ConfigError, LLMPlanner, LLMSelector, paper_index
from tests.retrieval.test_retrieval import TOOLS, keywords
from tests.support import says, tool, user

REQUEST = "I am off to Kyoto. Umbrella? And sort out my cash."
STEPS = {"get the weather forecast for a city": "get_weather", "convert money to yen": "convert_currency"}


def action(name, **fields):
    return f'Because {{"this"}} is so.\n```json\n{json.dumps({"name": name} | fields)}\n```'


def scripted(prompt):
    if '"PLAN"' in prompt:
        return action("PLAN", substeps=[{"text": text} for text in STEPS])
    return action("SELECT", ids=["invented", *(name for text, name in STEPS.items() if f"Sub-step: {text}" in prompt)])


@pytest.mark.parametrize("client", ["openai", "anthropic", "litellm"])
def test_an_llm_plans_and_selects_through_any_client(provider, plain, client, monkeypatch):
    provider.answer = lambda chat: says(scripted(chat["messages"][0]["content"]))
    llm, options = plain, {"model": "gpt-4o"}
    if client == "anthropic":
        llm = Anthropic(base_url=provider.origin, api_key="key", max_retries=0)
    elif client == "litellm":
        monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
        llm, options = pytest.importorskip("litellm"), options | {"api_base": provider.url, "api_key": "key"}
    index = keywords(planner=LLMPlanner(llm, **options), selector=LLMSelector(llm, **options))
    assert index.select(REQUEST) == ["get_weather", "convert_currency"]
    plan, *selections = (chat["messages"][0]["content"] for chat in provider.seen)
    assert REQUEST in plan
    assert "get_weather" not in plan
    assert len(selections) == 2


def test_the_planner_sees_the_conversation_and_keeps_eight_steps():
    prompts = []

    def llm(prompt):
        prompts.append(prompt)
        return action("PLAN", substeps=[{"text": f"step {n}"} for n in range(12)])

    plan = keywords(planner=LLMPlanner(llm)).explain([user("Cancel order 81"), says("Sure?"), user("yes")]).plan
    assert [found.step.text for found in plan] == [f"step {n}" for n in range(8)]
    assert "user: Cancel order 81\nassistant: Sure?\nuser: yes" in prompts[0]


@pytest.mark.parametrize(
    "answer",
    ["No.", None, '{"name": "PLAN", "substeps": [', action("PLAN", substeps=[3]), action("SELECT", ids=[{}, "x"])],
)
def test_a_bad_answer_falls_back_with_one_warning_a_stage(answer, caplog):
    index = keywords(planner=LLMPlanner(lambda _: answer), selector=LLMSelector(lambda _: answer))
    assert index.select("cancel my order") == index.select("cancel the order") == ["cancel_order"]
    assert len([record for record in caplog.records if record.name == "jevharness"]) == 2


def test_a_failed_call_falls_back(provider, plain):
    provider.error = 500, {"error": {"message": "down"}}
    index = keywords(planner=LLMPlanner(plain, "gpt-4o"), selector=LLMSelector(plain, "gpt-4o"))
    assert index.select("cancel my order") == ["cancel_order"]
    assert len(provider.received) == 2


def test_a_shortlist_or_an_empty_query_asks_no_llm(provider, plain):
    index = paper_index(TOOLS, plain, "gpt-4o")
    assert index.shortlist("cancel my order", 1) == ["cancel_order"]
    assert index.select("") == []
    assert provider.received == []


def test_an_unusable_client_is_refused_at_once(plain):
    with pytest.raises(ConfigError, match="needs a model"):
        LLMPlanner(plain)
    with pytest.raises(ConfigError, match="synchronous"):
        LLMSelector(AsyncOpenAI(base_url=plain.base_url, api_key="key"), "gpt-4o")
    with pytest.raises(ConfigError, match="toolbench, gorilla, craft, taskbench"):
        paper_index(TOOLS, scripted, preset="mine")


def test_the_papers_preset_selects_a_tool_for_each_step():
    assert paper_index(TOOLS, scripted).select(REQUEST) == ["get_weather", "convert_currency"]


@pytest.mark.parametrize(
    ("preset", "step", "count"),
    [("taskbench", "widget", 15), ("toolbench", "widget", 0), ("taskbench", "widgets", 0)],
)
def test_the_papers_retriever_has_a_threshold_a_depth_and_no_stemming(preset, step, count):
    tools = TOOLS + [tool(f"w{n}", "A widget.") for n in range(25)]
    index = paper_index(tools, lambda _: action("PLAN", substeps=[{"text": step}]), preset=preset)
    assert len(index.explain("anything").plan[0].candidates) == count
