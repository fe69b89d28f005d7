import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from jevharness import JevharnessError, Usage
from tests.retrieval.test_retrieval import OTHERS, SHOP, TOOLS, keywords
from tests.support import tool

CHATTY = {
    "cancel_order": ["I regret my purchase", "I changed my mind about buying it"],
    "track_parcel": ["my box never came", "the courier is late"],
    "refund_payment": ["I was charged twice", "give me my cash back"],
}
TERSE = {"get_weather": "weather", "list_invoices": "invoices", "play_music": "song", "create_event": "calendar"}
LEVELS = ["low", "high", "normal", "low", "high"]


def chatty(count, seed=0):
    draw = random.Random(seed)
    openings, endings = ["Hi there,", "Oh dear,", "Sorry but", "Hello,"], ["can you help", "what now", "thanks a lot"]
    names = draw.choices(list(CHATTY), k=count)
    return [(f"{draw.choice(openings)} {draw.choice(CHATTY[n])}, {draw.choice(endings)}", [n]) for n in names]


def terse(count, seed=0):
    draw = random.Random(seed)
    names = draw.choices(list(TERSE), k=count)
    return [(f"JOB exec {TERSE[n]} priority={draw.choice(LEVELS)}", [n]) for n in names]


def queries(examples):
    return [query for query, _ in examples]


def answers(examples):
    return [names for _, names in examples]


@pytest.fixture
def index():
    learned = keywords()
    learned.learn(chatty(200))
    return learned


def test_usage_teaches_words_that_no_description_has(index):
    assert keywords().search("charged twice", 1) != ["refund_payment"]
    assert index.select("charged twice") == ["refund_payment"]


def test_tools_without_usage_are_still_found(index):
    assert index.select("Sorry, can you help me translate text?") == ["translateText"]


def test_one_stray_example_does_not_outweigh_a_description():
    index = keywords()
    index.learn([("weather forecast for the city", ["play_music"])])
    assert index.select("weather forecast for the city") == ["get_weather"]


def test_usage_teaches_which_tools_are_needed_together():
    index = keywords()
    index.learn([(f"cancel order {n}", ["find_customer", "cancel_order"]) for n in range(12)])
    assert sorted(index.select("it has not shipped")) == ["cancel_order", "find_customer"]
    assert index.select("a song") == ["play_music"]


def test_a_shortlist_holds_what_nearly_every_conversation_needs():
    index = keywords()
    index.learn([(query, [*names, "find_customer"]) for query, names in chatty(30)])
    assert index.shortlist("hm", 1) == ["find_customer"]


def test_a_tool_learns_its_own_clause_and_not_its_partners():
    index = keywords()
    index.learn([("Play a song by Abba. List the invoices from Acme.", ["play_music", "list_invoices"])] * 30)
    assert [candidate.name for candidate in index.explain("Acme").plan[0].candidates] == ["list_invoices"]


def test_usage_survives_json_and_holds_no_query(index):
    stored = index.usage.model_dump_json()
    assert "courier" not in stored
    loaded = keywords(TOOLS[::-1], usage=Usage.model_validate_json(stored))
    assert loaded.explain("the courier charged me") == index.explain("the courier charged me")


def test_usage_outlives_changes_to_the_catalogue(index):
    changed = keywords([*SHOP[1:], *OTHERS, tool("book_taxi", "Book a taxi.")], usage=index.usage)
    assert changed.select("the courier is late") == ["track_parcel"]
    assert changed.select("a taxi") == ["book_taxi"]
    assert "cancel_order" not in changed.shortlist("I regret my purchase", 20)
    assert keywords(OTHERS, usage=index.usage).search("a song", 1) == ["play_music"]


def test_learning_adds_up_from_any_number_of_threads():
    index, examples = keywords(), chatty(60)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda example: index.learn([example]), examples))
    at_once = keywords()
    at_once.learn(examples)
    assert index.usage.examples == 60
    assert index.usage.tools == at_once.usage.tools
    assert index.route(queries(terse(8))) == "blend"


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (("stop", ["cancel_orders"]), r"examples\[1\] names 'cancel_orders'.*Did you mean 'cancel_order'"),
        (("stop", "cancel_order"), "a list of names"),
    ],
)
def test_a_bad_example_is_named_and_nothing_is_learned(example, message):
    index = keywords()
    with pytest.raises(JevharnessError, match=message):
        index.learn([("halt", ["cancel_order"]), example])
    assert index.usage == Usage()


def test_the_specialist_fails_on_a_foreign_style_and_batches_are_routed_round_it(index):
    home, foreign = chatty(20, seed=1), terse(20, seed=1)
    assert all(index.search(query, 1, route="specialist") != names for query, names in foreign)
    assert (index.route(queries(home)), index.route(queries(foreign))) == ("specialist", "general")
    assert index.search_batch(queries(home), 1) == answers(home)
    assert index.search_batch(queries(foreign), 1) == answers(foreign)


def test_a_stream_follows_changes_of_source_from_the_second_query_on(index):
    stream, routes = index.stream(), []
    for examples in (chatty(12, seed=1), terse(12), chatty(12, seed=2)):
        assert [stream.search(query, 1) for query in queries(examples)][1:] == answers(examples)[1:]
        routes.append(stream.route)
    assert routes == ["specialist", "general", "specialist"]


def test_twenty_examples_repair_the_specialist_and_keep_the_old_source(index):
    index.learn([(f"JOB exec {word} priority={level}", [name]) for name, word in TERSE.items() for level in LEVELS])
    for examples in (chatty(20, seed=1), terse(20, seed=1)):
        assert index.route(queries(examples)) == "specialist"
        assert [index.search(query, 1, route="specialist") for query in queries(examples)] == answers(examples)


def test_a_tool_that_a_styles_examples_lack_is_still_found_by_search(index):
    index.learn([example for example in terse(30) if example[1] != ["get_weather"]])
    assert index.search("JOB exec weather priority=low", 1) == ["get_weather"]


def test_more_of_a_known_style_joins_it(index):
    index.learn(chatty(40, seed=3))
    assert [style.examples for style in index.usage.styles] == [240]


def test_reading_stored_usage_imports_nothing_heavy():
    script = "import sys; from jevharness import Usage; print({'numpy', 'bm25s', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
