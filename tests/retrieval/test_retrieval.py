import json
import os
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.types import Tool as McpTool

from jevharness import Candidate, Conversation, JevharnessError, Step, ToolIndex
from jevharness.conversation import Message, Tool, Toolset
from tests.support import STRING, run, run_json, says, tool, user

SHOP = [
    tool("cancel_order", "Cancel an order that has not shipped.", order_id=STRING),
    tool("track_parcel", "Show where a parcel is.", order_id=STRING),
    tool("refund_payment", "Refund a payment to the customer's card.", order_id=STRING),
    tool("find_customer", "Identify a customer by email address.", email=STRING),
]
OTHERS = [
    tool("get_weather", "Get the weather forecast for a city.", city=STRING),
    tool("create_event", "Add a meeting to the calendar.", title=STRING),
    tool("list_invoices", "List unpaid invoices.", month=STRING),
    tool("translateText", "Translate text into another language.", text=STRING),
    tool("convert_currency", "Convert money.", target={"type": "string", "enum": ["yen", "euro"]}),
    tool("play_music", "Play a song or an album.", song=STRING),
]


def filler(count):
    """Tools of made-up words, whose names sort before all others."""
    draw = random.Random(count)

    def word():
        return "".join(draw.choices("bdgkqxz", k=6))

    return [tool(f"a{n}_{word()}", f"{word()} {word()} {word()}.") for n in range(count)]


TOOLS = SHOP + OTHERS + filler(60)
NAMES = {each["function"]["name"] for each in TOOLS}
POLICY = """You are the assistant of an online shop. Identify the customer by email before anything else.
You may cancel an order, track its parcel, or refund a payment. Never refund an order to another card."""


def keywords(tools=TOOLS, **options):
    return ToolIndex(tools, embeddings=False, **options)


@pytest.fixture(scope="module")
def index():
    return keywords()


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("cancelling orders", "cancel_order"),
        ("CANCEL_ORDER", "cancel_order"),
        ("a translation of this", "translateText"),
        ("how much is it in yen?", "convert_currency"),
    ],
)
def test_word_forms_and_allowed_values_match(index, query, name):
    assert index.search(query, 1) == index.select(query) == [name]


def test_a_typing_slip_still_ranks_its_tool_first(index):
    assert index.search("the forcast for Oslo", 1) == ["get_weather"]


@pytest.mark.parametrize(
    ("description", "query"),
    [
        ("天気予報を調べる", "明日の天気"),
        ("查询火车票", "帮我买一张火车票"),
        ("날씨를 알려줍니다", "내일 날씨는?"),
        ("Отменить заказ", "отмена заказов"),
        ("ตรวจสอบสภาพอากาศ", "พรุ่งนี้อากาศเป็นอย่างไร"),
        ("मौसम की जानकारी", "कल का मौसम"),
        ("Réserver un hôtel", "un hotel"),
    ],
)
def test_any_script_matches(description, query):
    assert keywords([*TOOLS, tool("wanted", description)]).select(query) == ["wanted"]


@pytest.mark.parametrize("query", ["отмени заказ", "hello", "?!"])
def test_no_match_gives_a_wider_list_never_nothing(index, query):
    assert len(set(index.search(query, 12))) == 12
    assert len(set(index.select(query))) == 15


def test_selection_is_as_long_as_the_request_needs(index):
    assert index.select("My aunt arrives from Lyon on Friday. What is the weather forecast?") == ["get_weather"]
    several = "Cancel my order, then add a meeting to my calendar and list the unpaid invoices."
    assert sorted(index.select(several)) == ["cancel_order", "create_event", "list_invoices"]


def test_yes_do_it_keeps_the_request_before_it(index):
    messages = [user("Cancel order 81"), says("Are you sure?"), user("yes do it")]
    assert index.select(messages) == ["cancel_order"]


def test_yes_accepts_what_the_agent_offered(index):
    messages = [user("Where is my parcel?"), says("It is lost. Shall I refund the payment?"), user("yes please")]
    assert set(index.search(messages, 2)) == {"track_parcel", "refund_payment"}


def test_the_latest_request_outranks_an_earlier_one(index):
    invoices, weather = user("List unpaid invoices"), user("Get the weather forecast for my city")
    assert index.search([invoices, says("None."), weather], 2) == ["get_weather", "list_invoices"]


def test_anthropic_and_responses_messages_are_read(index):
    blocks = [{"role": "user", "content": [{"type": "text", "text": "play a song"}]}]
    items = [user("play a song"), {"type": "function_call", "call_id": "c", "name": "x", "arguments": "{}"}]
    assert index.search(blocks, 1) == index.search(items, 1) == ["play_music"]


def test_an_opening_without_a_request_gets_the_tools_of_the_system_prompt(index):
    opening = Conversation((Message("user", "hello"),), POLICY)
    assert set(index.shortlist(opening, 4)) == {each["function"]["name"] for each in SHOP}


def test_the_users_words_outweigh_the_system_prompt(index):
    found = index.shortlist(Conversation((Message("user", "some music"),), POLICY), 5)
    assert found[0] == "play_music"
    assert set(found[1:]) == {each["function"]["name"] for each in SHOP}


SHAPES = {
    "responses": lambda f: {"type": "function"} | f,
    "anthropic": lambda f: {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]},
    "mcp": lambda f: {"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]},
    "mcp object": lambda f: McpTool.model_validate(SHAPES["mcp"](f)),
    "ours": lambda f: Tool(f["name"], f["description"], f["parameters"]),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_and_order_gives_the_same_answer(index, shape):
    tools = [SHAPES[shape](each["function"]) for each in reversed(TOOLS)]
    before, query = repr(tools), "Refund the payment and tell me the weather"
    assert keywords(tools).explain(query) == index.explain(query)
    assert repr(tools) == before


def test_a_toolset_is_a_catalogue():
    assert keywords(Toolset([Tool("ping", "", {}), Tool("trace", "", {})])).search("tracing", 1) == ["trace"]


def test_odd_schemas_and_missing_descriptions_are_indexed():
    loop = {"type": "object", "properties": {}}
    loop["properties"]["child"] = loop
    nested = {"anyOf": [True, {"properties": {"postcode": {"description": None, "enum": [1, None]}}}]}
    odd = [tool("ship", None, anything=True, to=nested), {"name": "tree", "parameters": loop}, {"name": "the"}]
    index = keywords([*odd, {"name": "list", "parameters": {"properties": ["x"]}}, {"type": "web_search"}])
    assert index.search("postcode", 9) == ["ship", "list", "the", "tree"]


def test_a_request_around_200_kb_of_pasted_text_is_found(index):
    pasted = "lorem ipsum dolor. " * 11_000
    assert index.search(f"Translate this: {pasted}", 1) == index.search(f"{pasted} Translate it.", 1)
    assert index.select(f"Translate this: {pasted}") == ["translateText"]


def test_a_repeated_tool_counts_once_and_a_clash_is_named():
    assert len(keywords(SHOP + SHOP).search("order")) == 4
    with pytest.raises(JevharnessError, match="share a name: 'cancel_order'"):
        keywords([*SHOP, tool("cancel_order", "Something else.")])


@pytest.mark.parametrize(
    ("tools", "message"),
    [([SHOP[0], {"description": "x"}], r"tools\[1\]: a tool has no name"), ([3], "found int"), ("x", "must be a list")],
)
def test_unusable_tools_are_named(tools, message):
    with pytest.raises(JevharnessError, match=message):
        keywords(tools)


def test_an_empty_catalogue_or_query_gives_nothing_quietly(index, caplog):
    empty = keywords([])
    assert empty.search("order") == empty.select("order") == empty.shortlist("order", 5) == []
    assert index.search("") == index.select("  ") == index.search([]) == index.search("order", 0) == []
    assert len(index.shortlist("", 5)) == 5
    assert not caplog.records


@given(st.text(), st.text(), st.integers(0, 90))
def test_a_shortlist_is_always_k_distinct_tools(index, text, system, k):
    found = index.shortlist(Conversation((Message("user", text),), system), k)
    assert len(found) == len(set(found) & NAMES) == min(k, len(NAMES))


@settings(max_examples=40)
@given(st.dictionaries(st.text(min_size=1), st.text(), min_size=1, max_size=5), st.text(min_size=1).filter(str.strip))
def test_any_catalogue_answers_any_query(described, query):
    index = keywords([tool(name, description) for name, description in described.items()])
    assert sorted(index.search(query)) == sorted(described)
    assert set() < set(index.select(query)) <= set(described)


def test_a_shortlist_is_the_same_in_every_process(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    script = f"""
import json, jevharness
index = jevharness.ToolIndex(json.load(open("tools.json")), embeddings=False)
index.learn([(f"stop my purchase {{n}}", ["cancel_order", "find_customer"]) for n in range(20)])
messages = [{{"role": "system", "content": {POLICY!r}}}, {{"role": "user", "content": "stop the song, and translate"}}]
print(index.shortlist(messages, 20), index.usage.model_dump_json())"""
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_a_large_catalogue_answers_before_and_after_it_is_indexed():
    index = keywords(SHOP + filler(6000))
    assert index.shortlist("tracking parcels", 3)[0] == "track_parcel"
    index.wait()
    assert index.shortlist("tracking parcels", 3)[0] == "track_parcel"


def test_each_stage_can_be_replaced():
    class Words:
        def plan(self, conversation):
            return [Step(word) for word in conversation.messages[-1].text.split()]

    class ByInitial:
        def retrieve(self, steps, k):
            return [[Candidate(n, 9) for n in ("gone", *sorted(NAMES)) if n[0] == step.text] for step in steps]

    class Last:
        def select(self, conversation, found, tools):
            return ["invented", *(each.candidates[-1].name for each in found)]

    index = keywords(planner=Words(), retriever=ByInitial(), selector=Last())
    assert index.select("g t") == ["get_weather", "translateText"]
    assert index.search("g", 1) == ["get_weather"]
    assert index.shortlist("a song", 1) == ["play_music"]


@pytest.mark.parametrize(
    "spell",
    [json.dumps, lambda tools: json.dumps({"result": {"tools": tools}}), lambda t: "\n".join(map(json.dumps, t))],
)
def test_the_command_shows_plan_candidates_and_scores(tmp_path, spell):
    (tmp_path / "tools").write_text(spell(TOOLS))
    found = run_json("tools", "search", "tools", "Cancel my order and play a song", "--keywords", "-k", 2)
    assert [step["text"] for step in found["plan"][1:]] == ["Cancel my order", "play a song"]
    first, second = found["plan"][1]["candidates"]
    assert first["name"] == "cancel_order"
    assert first["score"] > second["score"] > 0
    assert sorted(found["selected"]) == sorted(t["name"] for t in found["ranking"]) == ["cancel_order", "play_music"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_catalogue_is_read_as_editors_save_it(tmp_path, encoding, indent):
    (tmp_path / "tools").write_text(json.dumps(TOOLS, indent=indent) + "\n", encoding)
    assert run_json("tools", "search", "tools", "play a song", "--keywords")["selected"] == ["play_music"]


def test_the_command_prints_a_catalogues_text_as_text(tmp_path):
    (tmp_path / "tools").write_text(json.dumps([tool("red\x1b[31m", "Paint it.")]))
    assert "Selected: red\\x1b[31m" in run("tools", "search", "tools", "paint", "--keywords").output


def test_the_command_names_a_broken_catalogue(tmp_path):
    (tmp_path / "tools").write_text("[{")
    result = run("tools", "search", "tools", "paint", "--keywords")
    assert result.exit_code == 1
    assert "tools:1 is neither JSON nor JSON Lines" in result.output
