"""A planner and selector's figures on held-out requests, in percent. No fallback covers for an unusable answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from jevharness.conversation import Json
from jevharness.learning.findings import mean_percent
from jevharness.retrieval.index import ToolIndex
from jevharness.retrieval.llm import plan_prompt, read_choice, read_plan, select_prompt
from jevharness.retrieval.local import check_chat, generate
from jevharness.retrieval.planner import ClausePlanner
from jevharness.runtime.pretrained import Pretrained, load_pretrained, locate
from jevharness.training.retrieval.curation import Curator
from jevharness.training.retrieval.examples import Example
from jevharness.training.retrieval.rewards import matching, rankings, select_reward
from jevharness.training.retrieval.settings import SelectorSettings
from jevharness.training.retrieval.stages import processes

T = TypeVar("T")
Answer = Callable[[Sequence[str]], list[str]]


class SelectorEvaluator:
    def __init__(self, index: ToolIndex, depth: int, examples: Sequence[Example], settings: SelectorSettings) -> None:
        self._index = index
        self._depth = depth
        self._examples = examples
        self._settings = settings

    def without_model(self) -> Json:
        """The built-in planner and selector."""
        ranked = []
        chosen = []
        for example in self._examples:
            parts = [step for step in ClausePlanner().plan(example.conversation) if step.kind == "part"]
            ranked.append(rankings(parts, self._index, self._depth))
            chosen.append(set(self._index.select(example.conversation)))
        return self._metrics(ranked, chosen)

    def of(self, model: str) -> Json:
        pretrained = load_pretrained(locate(model), processes().device)
        check_chat(pretrained.tokenizer)
        return self.score(partial(self._answers, pretrained))

    def score(self, answer: Answer) -> Json:
        index = self._index
        conversations = [example.conversation for example in self._examples]
        plans = [_or_nothing(read_plan, text) for text in answer(list(map(plan_prompt, conversations)))]
        ranked = [rankings(plan, index, self._depth) for plan in plans]
        questions = []
        for number, plan in enumerate(plans):
            for step, names in zip(plan, ranked[number], strict=True):
                if names:
                    tools = [index.tools[name] for name in names]
                    questions.append((number, names, select_prompt(conversations[number], step.text, tools)))
        # The selector alone is scored on sub-steps that no model wrote, so that stages can be compared.
        fixed = []
        for part in Curator(index, self._depth).curate(self._examples):
            fixed += part.selections
        prompts = [prompt for *_, prompt in questions]
        prompts += [selection.prompt for selection in fixed]
        prompts = list(dict.fromkeys(prompts))
        answers = dict(zip(prompts, answer(prompts), strict=True))
        chosen: list[set[str]] = [set() for _ in plans]
        for number, names, prompt in questions:
            chosen[number].update(_or_nothing(partial(read_choice, candidates=names), answers[prompt]))
        rewards = [select_reward(answers[selection.prompt], selection.gold[0]) for selection in fixed]
        metrics = self._metrics(ranked, chosen)
        metrics["select_reward"] = mean_percent(rewards)
        metrics["usable_plans"] = mean_percent(map(bool, plans))
        return metrics

    def _metrics(self, ranked: Sequence[Sequence[Sequence[str]]], chosen: Sequence[set[str]]) -> Json:
        gold = [set(example.names) for example in self._examples]
        exact = []
        f1 = []
        for found, needed in zip(chosen, gold, strict=True):
            exact.append(found == needed)
            f1.append(2 * len(found & needed) / (len(found) + len(needed)))
        return {
            "exact": mean_percent(exact),
            "f1": mean_percent(f1),
            "plan_reward": mean_percent(map(matching, ranked, gold)),
        }

    def _answers(self, pretrained: Pretrained, prompts: Sequence[str]) -> list[str]:
        from accelerate.utils import gather_object

        state = processes()
        size = self._settings.batch_size
        answers = dict[str, str]()
        by_length = sorted(set(prompts), key=lambda prompt: (len(prompt), prompt))
        mine = by_length[state.process_index :: state.num_processes]
        for start in range(0, len(mine), size):
            batch = mine[start : start + size]
            answers.update(zip(batch, generate(pretrained, batch, self._settings.max_answer_tokens), strict=True))
        gathered = dict(gather_object(list(answers.items())))
        return [gathered[prompt] for prompt in prompts]


def _or_nothing(read: Callable[[str], list[T]], answer: str) -> list[T]:
    try:
        return read(answer)
    except ValueError:
        return []
