import json
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from jevharness import Conversation, JevharnessError, ToolIndex
from jevharness.conversation import Message
from tests.retrieval.test_retrieval import POLICY, SHOP, TOOLS, filler, keywords
from tests.support import run_json, tool

MEANINGS = ["weather forecast umbrella rain", "music song album tune", "parcel courier box", "taxi cab", "zebra"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model in which words of one meaning share an axis, and all other words mean nothing."""
    onnx, tokenizers = pytest.importorskip("onnx"), pytest.importorskip("tokenizers")
    pytest.importorskip("onnxruntime")
    folder, make = tmp_path_factory.mktemp("model"), onnx.helper
    axes = {"?": None} | {word: axis for axis, words in enumerate(MEANINGS) for word in words.split()}
    table = np.array([[axis == n for n in range(len(MEANINGS))] for axis in axes.values()], np.float32)
    graph = make.make_graph(
        [make.make_node("Gather", ["table", "input_ids"], ["states"])],
        "meanings",
        [make.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [1, None])],
        [make.make_tensor_value_info("states", onnx.TensorProto.FLOAT, [1, None, len(MEANINGS)])],
        [onnx.numpy_helper.from_array(table, "table")],
    )
    onnx.save(make.make_model(graph, ir_version=8, opset_imports=[make.make_opsetid("", 13)]), folder / "model.onnx")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(axes)}, "?"))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return str(folder)


def python(script, tools=TOOLS, **environment):
    with open("tools.json", "w") as file:
        json.dump(tools, file)
    opening = "import json, os, sys\nfrom jevharness import ToolIndex\ntools = json.load(open('tools.json'))\n"
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", opening + script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)


def saved(cache):
    with closing(sqlite3.connect(next(cache.glob("*.db")))) as database:
        return set(database.execute("SELECT rowid, key FROM vectors"))


def test_meaning_and_keywords_are_fused(model):
    index = ToolIndex(TOOLS, embeddings=model, cache="cache")
    assert keywords().search("an umbrella", 1) != ["get_weather"]
    assert sorted(index.search("Do I need an umbrella? Also list invoices.", 2)) == ["get_weather", "list_invoices"]
    assert index.shortlist("a tune", 1) == ["play_music"]
    assert index.shortlist(Conversation((Message("user", "hi"),), "You warn of rain."), 1) == ["get_weather"]


@pytest.mark.parametrize(("mark", "first"), [("x", "box"), ("x#1#2#3", "depot")])
def test_a_name_outweighs_a_mention_unless_the_catalogues_names_are_codes(model, mark, first):
    described = {"box": "Takes music, a parcel or rain.", "depot": "Takes music, a parcel, a box or rain."}
    tools = [tool(f"{name}_{mark}", description) for name, description in described.items()]
    assert ToolIndex(tools, embeddings=model, cache="cache").search("a courier", 1) == [f"{first}_{mark}"]


def test_of_equal_matches_the_broader_tool_comes_first_and_breadth_alone_is_no_match(model):
    tools = [tool(name, "Plays music.") for name in ("aeolian_quintet_vinyl", "play")]
    index = ToolIndex([*tools, *SHOP], embeddings=model, cache="cache")
    assert index.search("a tune", 2) == ["play", "aeolian_quintet_vinyl"]
    assert not index.explain("a zebra").plan[0].candidates


def test_only_new_tools_are_embedded(model, tmp_path):
    ToolIndex(TOOLS, embeddings=model, cache="cache").wait()
    before = saved(tmp_path / "cache")
    assert ToolIndex([*TOOLS, tool("taxi")], embeddings=model, cache="cache").select("a cab") == ["taxi"]
    after = saved(tmp_path / "cache")
    # Its card and its capability, which is its name. A vector that was written again would have a new row id.
    assert before < after
    assert len(after - before) == 2


def test_a_damaged_cache_costs_one_warning(model, tmp_path, caplog):
    ToolIndex(TOOLS, embeddings=model, cache=tmp_path).wait()
    next(tmp_path.glob("*.db")).write_bytes(b"rubbish" * 100)
    assert ToolIndex(TOOLS, embeddings=model, cache=tmp_path).select("umbrella") == ["get_weather"]
    assert ["cannot be saved" in message for message in caplog.messages] == [True]


def test_usage_moves_vectors_and_still_serves_without_the_model(model):
    index = ToolIndex(TOOLS, embeddings=model, cache="cache")
    index.learn([(f"taxi {n}", ["track_parcel"]) for n in range(20)])
    assert ToolIndex(TOOLS, embeddings=model, cache="cache", usage=index.usage).select("cab") == ["track_parcel"]
    assert keywords(usage=index.usage).select("taxi") == ["track_parcel"]


def test_the_command_takes_a_model(model, tmp_path):
    (tmp_path / "tools").write_text(json.dumps(TOOLS))
    found = run_json("tools", "search", "tools", "umbrella", "--embeddings", model, "--cache", "cache")
    assert (found["embeddings"], found["selected"]) == (model, ["get_weather"])


@pytest.mark.usefixtures("model")
def test_a_named_model_that_cannot_load_fails_search_but_not_the_shortlist(tmp_path):
    index = ToolIndex(TOOLS, embeddings=str(tmp_path))
    with pytest.raises(JevharnessError, match=r"needs tokenizer\.json"):
        index.search("a song")
    assert index.shortlist("a song", 1) == ["play_music"]


def test_without_the_extra_the_default_is_keywords_and_a_named_model_an_error():
    done = python("""sys.modules['onnxruntime'] = None
print(ToolIndex(tools).select('a song'))
ToolIndex(tools, embeddings='some/model')""")
    assert done.stdout == "['play_music']\n"
    assert "pip install '.[embeddings]'" in done.stderr


@pytest.fixture
def hub(model, tmp_path):
    """A model hub that has nothing, and says so only once a file named `answer` exists."""

    class Empty(BaseHTTPRequestHandler):
        def do_HEAD(self):
            while not (tmp_path / "answer").exists() and not over.wait(0.01):
                pass
            self.send_error(404)

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    over, server = threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Empty)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    folders = {name: str(tmp_path / "hub") for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME")}
    yield {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_ETAG_TIMEOUT": "600"} | folders
    over.set()
    server.shutdown()
    server.server_close()


def test_a_download_that_hangs_holds_up_neither_a_shortlist_nor_the_exit(hub):
    done = python("print(ToolIndex(tools).shortlist('a song', 1))", **hub)
    assert (done.returncode, done.stdout, done.stderr) == (0, "['play_music']\n", "")


def test_a_default_model_that_cannot_be_fetched_costs_one_warning(hub, tmp_path):
    (tmp_path / "answer").touch()
    done = python("for _ in range(2): print(ToolIndex(tools).select('a song'))", **hub)
    assert done.stdout == "['play_music']\n" * 2
    assert done.stderr.count("cannot be loaded") == 1


def test_exit_in_the_middle_of_embedding_is_clean(model):
    script = f"""import glob, time
index = ToolIndex(tools, embeddings={model!r}, cache='cache')
while not glob.glob('cache/*.db'): time.sleep(0.005)"""
    done = python(script, filler(8000))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_children_forked_during_the_build_finish_it_themselves(model):
    script = f"""import time
index = ToolIndex(tools, embeddings={model!r}, cache='cache')
for pause in (0, 0.05, 0.3):
    time.sleep(pause)
    if not os.fork():
        os._exit(index.select('umbrella') != ['get_weather'])
print([os.wait()[1] for _ in range(3)], index.select('umbrella'))"""
    assert python(script, TOOLS + filler(1000)).stdout == "[0, 0, 0] ['get_weather']\n"


@pytest.mark.slow
@pytest.mark.usefixtures("model")
def test_the_default_model_knows_synonyms():
    index = ToolIndex(TOOLS, cache="cache")
    assert index.select("Will it rain tomorrow?") == ["get_weather"]
    assert index.select("Locate my package") == ["track_parcel"]
    assert len(index.select("отмени заказ")) == 15
    opening = Conversation((Message("user", "hello"),), POLICY)
    assert set(index.shortlist(opening, 4)) == {each["function"]["name"] for each in SHOP}
