"""What the retrieval recipes learn from and are rewarded for. None of this needs PyTorch. Every teacher is a script."""

import json
import subprocess
import sys

import pytest

from jevharness import Candidate, JevharnessError, LLMPlanner, LLMSelector, ToolIndex
from jevharness.importers import read_logs
from jevharness.training.retrieval.curation import Curated, Curator
from jevharness.training.retrieval.examples import Data, Example, examples_in, read_examples
from jevharness.training.retrieval.retriever import triplets
from jevharness.training.retrieval.rewards import plan_reward, select_reward
from jevharness.training.retrieval.teacher import Teacher
from tests.retrieval.test_retrieval_llm import action
from tests.support import TOOLS as LIBRARY
from tests.support import episode, says, tool, user, write_logs

TOOLS = [
    tool("get_weather", "Get the weather forecast for a city."),
    tool("weather_history", "Past weather for a city."),
    tool("convert_currency", "Convert money between currencies."),
    tool("play_music", "Play a song."),
    tool("search", "Query the web."),
]
INDEX = ToolIndex(TOOLS, embeddings=False)
TRIP = Example.of(
    "Tell me the weather in Kyoto. And turn my dollars into yen.", ["get_weather", "convert_currency", "play_music"]
)
STEPS = {"get_weather": "weather forecast", "convert_currency": "convert money"}


class Letters:
    """Finds the tools that a sub-step spells out, in its order."""

    def retrieve(self, steps, k):
        return [[Candidate(letter, 1.0) for letter in step.text] for step in steps]


def plan(*texts):
    return action("PLAN", substeps=[{"text": text} for text in texts])


@pytest.mark.parametrize(
    ("answer", "gold", "reward"),
    [
        (plan("a", "b"), "ab", 1),
        # Precision 2/3 and recall (1/2 + 1/3) / 2 = 5/12.
        (plan("xa", "axb", "y"), "ab", 20 / 39),
        # The first sub-step takes b, so the second has none left. Precision 1/2 and recall 1/2.
        (plan("ba", "b"), "ab", 1 / 2),
        # The other way round, a is second. Precision 1 and recall 3/4.
        (plan("b", "ba"), "ab", 6 / 7),
        # One sub-step takes one tool. Precision 1 and recall 1/3.
        (plan("abc"), "abc", 1 / 2),
        (plan("wxyza"), "a", 0),
        (plan(*"xxxxxxxxa"), "a", 0),
        (plan(), "a", 0),
        ("a", "a", 0),
    ],
)
def test_the_plan_reward_is_the_harmonic_mean_of_precision_and_reciprocal_rank(answer, gold, reward):
    assert plan_reward(answer, list(gold), Letters(), depth=4) == pytest.approx(reward)


def test_only_exactly_the_gold_tool_earns_the_select_reward():
    answers = [*(action("SELECT", ids=ids) for ids in (["a"], ["b"], ["a", "b"], [])), plan("a"), "a"]
    assert [select_reward(answer, "a") for answer in answers] == [1, 0, 0, 0, 0, 0]


def scripted(prompt):
    if '"PARAPHRASE"' in prompt:
        return action("PARAPHRASE", quotes=["dollars into  YEN"] if "convert_currency" in prompt else [])
    if '"SPLIT"' in prompt:
        return action("SPLIT", substeps=[{"id": name, "text": text} for name, text in STEPS.items()])
    return "It fits." if "Candidates:" in prompt else "Two things are wanted."


def curate(teacher, *examples):
    curated = Curated()
    for part in Curator(INDEX, 15, teacher).curate(examples):
        curated.add(part)
    return curated


def test_a_teacher_filters_splits_and_gives_reasons_through_a_real_client(provider, plain):
    provider.answer = lambda chat: says(scripted(chat["messages"][0]["content"]))
    curated = curate(Teacher(plain, "gpt-4o"), TRIP)
    [(_, answer, gold)] = curated.plans
    assert gold == ("get_weather", "convert_currency")
    assert answer.splitlines() == [
        "Two things are wanted.",
        '{"name": "PLAN", "substeps": [{"text": "weather forecast"}, {"text": "convert money"}]}',
    ]
    assert curated.selections[1].answer == 'It fits.\n{"name": "SELECT", "ids": ["convert_currency"]}'
    assert curated.dropped == {"tools that the request does not ask for": 1}
    prompts = [chat["messages"][0]["content"] for chat in provider.seen]
    assert sum('"PARAPHRASE"' in prompt for prompt in prompts) == 2
    [why_plan] = [prompt for prompt in prompts if "Sub-steps:" in prompt]
    assert not any(name in why_plan for name in TRIP.names)


def test_the_training_prompts_are_those_that_are_served():
    curated = curate(Teacher(scripted), TRIP)
    llm = {each.prompt: each.answer for each in (*curated.plans, *curated.selections)}.__getitem__
    asked = []
    recorded = lambda prompt: asked.append(llm(prompt)) or asked[-1]  # noqa: E731
    index = ToolIndex(TOOLS, embeddings=False, planner=LLMPlanner(recorded), selector=LLMSelector(recorded))
    assert index.select(TRIP.text) == list(STEPS)
    assert len(asked) == 3


@pytest.mark.parametrize(
    ("reason", "kept"),
    [
        ("The first candidate fits.", False),
        ("Option 2 fits.", False),
        ("It is better than play_music.", False),
        ("It is better than `search`.", False),
        ("", False),
        ("No search is needed, and weather_history is about the past.", True),
        ("The user first wants 2 days of weather.", True),
    ],
)
def test_a_reason_that_names_a_position_or_another_tool_is_written_again(reason, kept):
    def teacher(prompt):
        return reason if "Sub-step: weather" in prompt and "refused" not in prompt else scripted(prompt)

    answer = curate(Teacher(teacher), TRIP).selections[0].answer
    assert answer.splitlines()[0] == (reason if kept else "It fits.")


@pytest.mark.parametrize(
    "answer",
    [action("PARAPHRASE", quotes=["never said"]), action("SPLIT", substeps=[{"id": "get_weather", "text": "x"}]), None],
)
def test_a_request_is_dropped_after_three_unusable_answers(answer):
    kind, asked = '"PARAPHRASE"' if "quotes" in str(answer) else '"SPLIT"', []
    curated = curate(
        Teacher(lambda prompt: asked.append(prompt) or answer if kind in prompt else scripted(prompt)), TRIP
    )
    assert (curated.plans, len(set(asked))) == ([], 3)
    assert curated.dropped["requests cut short by an unusable teacher answer"] == 1


def test_no_answer_is_paid_for_twice_after_a_failure(tmp_path):
    asked = []

    def failing(prompt):
        asked.append(prompt)
        return scripted(prompt) if len(asked) != 4 else 1 / 0

    def run():
        teacher = Teacher(failing)
        teacher.remember_in(tmp_path / "answers")
        return curate(teacher, TRIP)

    with pytest.raises(JevharnessError, match=r"The teacher failed: division by zero.*--resume"):
        run()
    with open("answers", "a") as file:
        file.write('\n["half a li')
    assert run() == run() == curate(Teacher(scripted), TRIP)
    assert len(asked) == len(set(asked)) + 1


def test_without_a_teacher_the_sub_steps_are_clauses_in_the_users_order():
    request = Example.of("Play a song. Then get the weather forecast.", ["get_weather", "play_music", "search"])
    curated = curate(None, request, Example.of("Zzz", ["search"]))
    assert json.loads(curated.plans[0].answer)["substeps"] == [
        {"text": "Play a song."},
        {"text": "Then get the weather forecast."},
    ]
    assert [each.gold for each in curated.selections] == [("play_music",), ("get_weather",)]
    assert curated.dropped["sub-steps whose tool was not retrieved"] == 1


def test_the_retriever_is_shown_a_look_alike_that_the_request_did_not_need():
    [row] = triplets([Example.of("weather in Kyoto", ["get_weather"])], INDEX.tools, seed=0)
    assert (row["tool"][:11], row["rival"][:15]) == ("get weather", "weather history")


def test_tasks_are_held_out_whole_and_by_the_seed():
    examples = [Example.of(f"{word} {n}", ["search"], f"task {n}") for n in range(20) for word in ("find", "seek")]
    data = Data.of(TOOLS, examples)
    assert (len(data.training), len(data.held_out)) == (32, 8)
    assert {each.task for each in data.training}.isdisjoint(each.task for each in data.held_out)
    assert data == Data.of(TOOLS, examples) != Data.of(TOOLS, examples, seed=1)
    assert Data.of(TOOLS, examples, held_out=examples[:1]).training == examples[2:]
    assert Data.model_validate_json(data.model_dump_json()).tools().digest == INDEX.tools.digest
    with pytest.raises(JevharnessError, match="Only 2 different requests"):
        Data.of(TOOLS, examples[:4])


def test_an_episode_gives_its_opening_and_the_tools_called_unless_it_failed(tmp_path):
    paths = [write_logs(tmp_path / f"{n}.jsonl", [episode(n)], success=bool(n)) for n in range(2)]
    [example] = examples_in(read_logs(paths, None, print).episodes, ToolIndex(LIBRARY, embeddings=False).tools)
    assert example.spoken == (("user", episode(1)[1]["content"]),)
    assert example.names == ("find_member", "get_member", "get_loan", "renew_loan")


RECORDS = [
    {"query": "Tōkyō\u2028weather", "tools": ["get_weather"]},
    {"query": [user("a song")], "tools": ["play_music"]},
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("form", ["{}\n{}", "\r\n{}\r\n\r\n{}\r\n", "[{},\n{}]"])
def test_examples_read_the_same_however_they_were_saved(tmp_path, encoding, form):
    (tmp_path / "e").write_bytes(
        form.format(*(json.dumps(each, ensure_ascii=False) for each in RECORDS)).encode(encoding)
    )
    assert read_examples(tmp_path / "e", INDEX.tools) == [Example.of(*each.values()) for each in RECORDS]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"query": "x", "tools": ["get_wether"]}', "Did you mean 'get_weather'"),
        ('{"query": "x", "tools": "search"}', "needs a query and a list"),
        ('{"query": 7, "tools": []}', "a query is a string"),
        ('{"query": [7], "tools": []}', "Give a line like"),
        ('{"query": ', "neither JSON"),
    ],
)
def test_a_bad_example_is_named_by_its_line(tmp_path, line, message):
    (tmp_path / "e").write_text(f"{json.dumps(RECORDS[0])}\n\n{line}\n")
    with pytest.raises(JevharnessError, match=f"e:3.*{message}"):
        read_examples(tmp_path / "e", INDEX.tools)


@pytest.mark.parametrize("command", ["train selector", "train retriever", "tools search tools.json x --selector m"])
def test_a_missing_extra_gives_the_install_command(command, tmp_path):
    (tmp_path / "tools.json").write_text("[]")
    script = "import sys; sys.modules['torch'] = None; from jevharness.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True)
    assert (done.returncode, "pip install" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
