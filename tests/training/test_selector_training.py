"""The retrieval recipes, on tiny models that start from random weights."""

import gc
import json
import os
import random
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

import pytest

from jevharness import JevharnessError, LLMPlanner, LLMSelector, LocalLLM, ToolIndex
from jevharness.retrieval.llm import PLAN, SELECT
from jevharness.training.retrieval.examples import Data, Example
from jevharness.training.retrieval.retriever import train_retriever
from jevharness.training.retrieval.selector import train_selector
from jevharness.training.retrieval.settings import RetrieverSettings, SelectorSettings
from jevharness.training.retrieval.teacher import Teacher
from tests.retrieval.test_retrieval_llm import action
from tests.support import run, run_json, says, tool

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("trl"), reason="needs the train extra")]

# Users say words that no tool's card has, so only training can connect the two.
WORDS = {"weather": "umbrella", "music": "tune", "parcel": "box", "taxi": "cab"}
JARGON = {"weather": "metar", "music": "opus", "parcel": "waybill", "taxi": "hackney"}
FILLERS = "alpha bravo delta echo golf hotel india kilo lima oscar".split()
TOOLS = [tool(name, f"{name} service") for name in WORDS]
TINY = {"embeddings": False, "max_answer_tokens": 12, "batch_size": 64}


def examples(count, words=WORDS, opening="fetch"):
    every = [(f"{opening} {a} {b} {word}", [name]) for a in FILLERS for b in FILLERS for name, word in words.items()]
    return [Example.of(*pair) for pair in random.Random(0).sample(every, count)]


def teach(prompt):
    name = next(name for name, word in WORDS.items() if word in prompt)
    if '"PARAPHRASE"' in prompt:
        return action("PARAPHRASE", quotes=[WORDS[name]])
    return action("SPLIT", substeps=[{"id": name, "text": name}]) if '"SPLIT"' in prompt else "so"


def word_tokenizer(phrases=(), **special):
    """`phrases` become one token each, which keeps prompts and answers short."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["?", "<end>", *"so fetch kindly service".split(), *WORDS, *WORDS.values(), *JARGON.values(), *FILLERS]
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_tokens(list(phrases))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="?", pad_token="<end>", **special)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    from tokenizers import decoders
    from transformers import LlamaConfig, LlamaForCausalLM, set_seed

    actions = ['\n{"name": "PLAN", "substeps": [{"text": "', '"}]}', '\n{"name": "SELECT", "ids": ["', '"]}']
    instructions = [prompt.split("{request}")[0].format(steps=8) for prompt in (PLAN, SELECT)]
    tokenizer = word_tokenizer([*instructions, *actions, "<answer>"], eos_token="<end>")
    tokenizer.backend_tokenizer.decoder = decoders.Fuse()
    tokenizer.chat_template = "{{ messages[0].content }}<answer>"
    set_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=1, initializer_range=0.1, **sizes)
    folder = tmp_path_factory.mktemp("base")
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, set_seed

    folder, tokenizer = tmp_path_factory.mktemp("embedder"), word_tokenizer()
    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokenizer), **sizes)).save_pretrained(folder / "bert")
    tokenizer.save_pretrained(folder / "bert")
    SentenceTransformer(str(folder / "bert"), local_files_only=True).save(
        str(folder / "model"), create_model_card=False
    )
    return str(folder / "model")


def files(labelled):
    Path("tools.json").write_text(json.dumps(TOOLS))
    Path("examples.jsonl").write_text("\n".join(json.dumps({"query": e.text, "tools": e.names}) for e in labelled))
    return "--tools", "tools.json", "--examples", "examples.jsonl"


def test_sft_on_a_teachers_data_gives_a_planner_and_selector_that_serve(base, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "key")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    provider.answer = lambda chat: says(teach_any(chat["messages"][0]["content"]))
    given = [
        "train",
        "selector",
        *files(examples(80)),
        "--base",
        base,
        "--llm",
        "openai/mine",
        "--api-base",
        provider.url,
    ]
    given += "--keywords --grpo-steps 0 --epochs 6 --learning-rate 5e-3 --max-answer-tokens 12 --batch-size 8".split()
    found = run_json(*given)
    scores = found["held_out"]
    assert scores["before"]["exact"] == scores["without a model"]["exact"] == 0
    assert scores["after SFT"]["exact"] >= 90

    llm = LocalLLM(found["model"])
    index = ToolIndex(TOOLS, embeddings=False, planner=LLMPlanner(llm), selector=LLMSelector(llm))
    assert index.select("fetch lima oscar umbrella") == ["weather"]
    served = run_json(
        "tools", "search", "tools.json", "fetch kilo lima cab", "--keywords", "--selector", found["model"]
    )
    assert served["selected"] == ["taxi"]

    calls = len(provider.received)
    assert "--resume" in run(*given).stderr
    assert "was started with --seed 0" in run(*given, "--resume", "--seed", "1").stderr
    assert "jevharness.LocalLLM('selector/model')" in run(*given, "--resume").stdout
    assert len(provider.received) == calls


def teach_any(prompt):
    return teach(prompt) if any(word in prompt for word in WORDS.values()) else "so"


class Stop(Exception):
    pass


def stop_at(opening):
    def report(line):
        if line.startswith(opening):
            raise Stop

    return report


def vague(prompt):
    """Half of its sub-steps find no tool, or find all, so that SFT leaves both rewards room to rise."""
    if '"SPLIT"' not in prompt:
        return teach_any(prompt)
    name = next(name for name, word in WORDS.items() if word in prompt)
    return action("SPLIT", substeps=[{"id": name, "text": random.Random(prompt).choice([name, "service", "alpha"])}])


def test_both_rewards_rise_under_grpo(base, tmp_path):
    settings = SelectorSettings(
        base=base, epochs=4, learning_rate=3e-3, grpo_steps=30, grpo_learning_rate=4e-4, rollouts=8, **TINY
    )
    found = train_selector(Data.of(TOOLS, examples(100)), tmp_path / "run", settings, teacher=Teacher(vague))
    for stage in ("plan", "select"):
        rewards = found["training"][stage]["reward"]
        assert fmean(rewards[-5:]) > fmean(rewards[:5]) + 0.15, stage
    assert found["held_out"]["after GRPO"]["exact"] > found["held_out"]["after SFT"]["exact"] + 30


@pytest.mark.parametrize("rank", [0, 8])
def test_an_interrupted_run_resumes_to_the_same_weights(base, tmp_path, rank):
    from safetensors.torch import load_file

    rates = {"learning_rate": 5e-3, "grpo_learning_rate": 1e-3}
    settings = SelectorSettings(
        base=base, rank=rank, epochs=4, grpo_steps=4, rollouts=4, checkpoint_every=2, **rates, **TINY
    )
    data, lines = Data.of(TOOLS, examples(40)), []
    whole = train_selector(data, tmp_path / "whole", settings, teacher=Teacher(vague))
    for opening in ("sft: step 5", "plan: step 3"):
        with pytest.raises(Stop):
            train_selector(
                data, tmp_path / "cut", settings, teacher=Teacher(vague), resume=True, report=stop_at(opening)
            )
    resumed = train_selector(data, tmp_path / "cut", settings, resume=True, report=lines.append)
    assert "plan: resuming from checkpoint-2" in lines
    assert not any(line.startswith("sft") for line in lines)
    first, second, start = (
        load_file(next(folder.glob("*.safetensors")))
        for folder in (Path(whole["model"]), Path(resumed["model"]), tmp_path / "whole/after-sft")
    )
    assert all(first[name].allclose(second[name], atol=1e-5) for name in first)
    assert not all(first[name].allclose(start[name], atol=1e-5) for name in first)


def in_two_processes(recipe, *given):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "jevharness", "train", recipe, "--json"]
    labelled = files(examples(20, dict(zip(WORDS, WORDS, strict=True))))
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run([*launch, *labelled, *given], capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_two_processes_train_one_retriever(embedder):
    found = in_two_processes("retriever", "--base", embedder, "--steps", "3")
    assert len(found["training"]["loss"]) == 3
    assert ToolIndex(TOOLS, embeddings=found["model"], cache="cache").search("taxi", 1) == ["taxi"]


def test_no_stage_keeps_an_earlier_ones_model_in_memory(base, tmp_path):
    from transformers import LlamaForCausalLM

    def alive():
        return sum(type(each) is LlamaForCausalLM for each in gc.get_objects())

    gc.collect()
    before, counts = alive(), []
    settings = SelectorSettings(base=base, epochs=0.1, grpo_steps=1, rollouts=2, **TINY)
    data = Data.of(TOOLS, examples(10, dict(zip(WORDS, WORDS, strict=True))))
    train_selector(data, tmp_path / "run", settings, report=lambda _: counts.append(alive() - before))
    assert max(counts) == 1


def test_two_processes_train_one_selector(base):
    given = "--keywords --epochs 1 --grpo-steps 2 --rollouts 2 --max-answer-tokens 8".split()
    found = in_two_processes("selector", "--base", base, *given)
    # 32 demonstrations, of which each process takes 4 a step.
    assert len(found["training"]["sft"]["loss"]) == 4


def test_running_out_of_memory_names_the_setting(base, monkeypatch):
    import torch
    from transformers import LlamaForCausalLM

    monkeypatch.setattr(LlamaForCausalLM, "generate", lambda *_, **__: torch.empty(2**60, dtype=torch.int8))
    result = run(
        "train", "selector", *files(examples(10, dict(zip(WORDS, WORDS, strict=True)))), "--base", base, "--keywords"
    )
    assert "Out of memory. Lower --batch-size" in result.stderr


def test_a_specialist_learns_one_source_and_is_repaired_for_another(embedder, tmp_path):
    given = ["--base", embedder, "--learning-rate", "5e-3", "--steps", "60", "--batch-size", "4"]
    found = run_json("train", "retriever", *files(examples(100)), *given)
    assert found["held_out"]["before"]["dense_top1"] < 60 < 90 < found["held_out"]["after"]["dense_top1"]
    Path("bare").mkdir()
    for name in ("model_quantized.onnx", "tokenizer.json"):
        shutil.copy(Path(found["model"], name), "bare")
    # Usage that knows no word, so that only the tuned model can find the tool.
    usage = json.loads(Path(found["model"], "usage.json").read_text())
    Path("bare/usage.json").write_text(json.dumps(usage | {"tools": {}}))
    index = ToolIndex(TOOLS, embeddings=False, specialist="bare", cache="cache")
    for name, word in WORDS.items():
        query = f"fetch kilo lima {word}"
        assert (
            index.search(query, 1) == index.search(query, 1, route="specialist") == index.shortlist(query, 1) == [name]
        )
        assert index.search(query, 1, route="general") == ["music"]

    foreign = examples(60, JARGON, "kindly so kindly")
    queries = [example.text for example in foreign[20:]]
    assert ToolIndex(TOOLS, embeddings=False, specialist=found["model"], cache="cache").route(queries) != "specialist"
    data, settings = (
        Data.of(TOOLS, foreign[:20], foreign[20:]),
        RetrieverSettings(base=found["model"], learning_rate=5e-3, steps=60, checkpoint_every=10),
    )
    with pytest.raises(Stop):
        train_retriever(data, tmp_path / "repaired", settings, report=stop_at("training: step 33"))
    lines = []
    repaired = train_retriever(data, tmp_path / "repaired", settings, resume=True, report=lines.append)
    assert "training: resuming from checkpoint-30" in lines
    assert repaired["held_out"]["before"]["dense_top1"] < 60 < 90 < repaired["held_out"]["after"]["dense_top1"]
    index = ToolIndex(TOOLS, embeddings=False, specialist=repaired["model"], cache="cache")
    assert index.route(queries) == index.route(example.text for example in examples(20)) == "specialist"


def test_an_embedding_model_with_its_own_code_or_only_a_pickle_is_refused(embedder, tmp_path):
    data, copy = Data.of(TOOLS, examples(10)), shutil.copytree(embedder, tmp_path / "copy")
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    with pytest.raises(JevharnessError, match="not in safetensors form"):
        train_retriever(data, tmp_path / "out", RetrieverSettings(base=str(copy)))
    (copy / "modules.json").write_text('[{"path": "", "type": "own.Module"}]')
    with pytest.raises(JevharnessError, match="code of its own"):
        train_retriever(data, tmp_path / "out", RetrieverSettings(base=str(copy)))
    assert not (tmp_path / "out").exists()
