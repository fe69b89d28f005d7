"""What `audit` says about the bill."""

import json

import pytest

from jevharness import Harness
from tests.support import completion, run, run_json
from tests.support.office import OFFICE, errand

RULES = "\n".join(f"Rule {number}: be brief, and never guess an id." for number in range(400))
EPISODES = 30


def requests(number, model="gpt-4o", system="Help.", tools=OFFICE):
    messages = [{"role": "system", "content": system}, *errand(number)]
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            yield {"model": model, "tools": tools, "messages": messages[:index]}, message


def usage_of(request, cached_share, reasoning=0):
    prompt = len(json.dumps(request)) // 3
    details = {"cached_tokens": int(prompt * cached_share)}
    return {"prompt_tokens": prompt, "completion_tokens": 30 + reasoning, "prompt_tokens_details": details}


def audited(folder, records, *options, settings=""):
    (folder / "logs.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "jevharness.yaml").write_text("retrieval: {embeddings: false}\n" + settings)
    return run_json("audit", folder / "logs.jsonl", "--home", folder, "--read-only", "", *options)["bill"]


def bare(**fixed):
    for number in range(EPISODES):
        changes = {key: value(number) if callable(value) else value for key, value in fixed.items()}
        *_, (request, reply) = requests(number, **changes)
        yield request | {"id": str(number), "messages": [*request["messages"], reply]}


def metered(cached_share, reasoning=0, apart=1, **changes):
    for number in range(EPISODES):
        for turn, (request, reply) in enumerate(requests(number, **changes)):
            response = completion(reply) | {"id": f"{number}.{turn}"}
            response["usage"] = usage_of(request, cached_share, reasoning)
            start = 1_800_000_000 + apart * number + 3 * turn
            yield {"request": request, "response": response, "start_time": start, "end_time": start + 2}


def test_the_bill_is_what_the_usage_costs_at_the_llms_own_prices(tmp_path):
    records = list(metered(0.98, reasoning=500, model="gpt-5"))
    bill = audited(tmp_path, records)
    tokens = sum(record["response"]["usage"]["prompt_tokens"] for record in records)
    dollars = (tokens * (0.98 * 0.125 + 0.02 * 1.25) + len(records) * 530 * 10) / 1e6
    assert bill["dollars_per_1000_episodes"] == pytest.approx(1000 * dollars / EPISODES, rel=0.03)
    assert bill["seconds_per_episode"] == 4
    assert bill["basis"]["assumed"] == [] and bill["cache_faults"] == []
    assert bill["parts"]["output"] > 70 and sum(bill["parts"].values()) == pytest.approx(100, abs=0.3)


def test_a_shared_cache_makes_tools_cheaper_and_narrowing_worth_less(tmp_path):
    settings = "prices: {house: {input: 1, output: 4, cached: 0.1}}"
    busy = audited(tmp_path, bare(model="house"), settings=settings)
    quiet = audited(tmp_path, bare(model="house"), "--per-hour", 0, settings=settings)
    assert busy["basis"]["assumed"] == ["usage", "traffic", "times"]
    assert quiet["dollars_per_1000_episodes"] > 4 * busy["dollars_per_1000_episodes"]
    assert quiet["levers"]["narrowing"]["bill_saved"] > busy["levers"]["narrowing"]["bill_saved"] > 20
    assert busy["recommended"] == 'jevharness.wrap(client, max_tools="auto")'


def test_a_bedrock_id_has_prices(tmp_path):
    basis = audited(tmp_path, bare(model="us.anthropic.claude-sonnet-4-5-20250929-v1:0"))["basis"]
    assert "prices" not in basis["assumed"]
    assert basis["prices"]["cache_write"] == pytest.approx(1.25 * basis["prices"]["input"])


@pytest.mark.parametrize(
    ("name", "records"),
    [
        ("no_cache_control", lambda: metered(0, model="claude-sonnet-4-5")),
        ("not_served", lambda: metered(0.1)),
        ("quiet", lambda: metered(0.5, apart=3600)),
        ("tool_order", lambda: bare(tools=lambda number: OFFICE[number:] + OFFICE[:number])),
        ("prompt_varies", lambda: bare(system=lambda number: f"Customer {number}.\n{RULES}")),
    ],
)
def test_a_missed_cache_is_explained_and_priced(tmp_path, name, records):
    (fault,) = audited(tmp_path, records())["cache_faults"]
    assert fault["name"] == name and fault["bill_saved"] > 10


def test_the_journals_usage_and_times_are_used(tmp_path):
    harness = Harness(tmp_path, {"retrieval": {"embeddings": False}})
    for number in range(EPISODES):
        for request, reply in requests(number):
            harness.after_llm(harness.before_llm(request), completion(reply) | {"usage": usage_of(request, 0)})
    harness.flush()
    (tmp_path / "jevharness.yaml").write_text("retrieval: {embeddings: false}")
    said = run("audit", "--home", tmp_path).output
    assert (
        "The provider served 0% of the input" in said
        and "assumed" not in said.split("The bill")[1].split("Tools that")[0]
    )
