"""A model class for mini-SWE-agent that routes each step, and charges every call at its own model's price."""

from __future__ import annotations

from functools import wraps
from hashlib import sha256
from pathlib import Path
from typing import Any

import litellm

# mini-SWE-agent reads this submodule as an attribute, which some versions of litellm set only once it is imported.
import litellm.cost_calculator
from minisweagent.models.litellm_model import LitellmModel, LitellmModelConfig
from minisweagent.models.utils.actions_toolcall import BASH_TOOL

import jevharness


class RoutedModelConfig(LitellmModelConfig):
    jevharness_home: Path | None = None


class RoutedModel(LitellmModel):
    """`model_name` is the strong model. The cheap one is `points.route.cheap_model` in the home's jevharness.yaml."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(config_class=RoutedModelConfig, **settings)
        self.harness = jevharness.Harness(self.config.jevharness_home)
        self._episode = ""
        self._uncharged: list[tuple[str, Any]] = []

        # Beneath `wrap()`, this sees every call that is billed: routed, retried after a guard, or sampled.
        @wraps(litellm.completion)
        def metered(**request: Any) -> Any:
            response = litellm.completion(**request)
            self._uncharged.append((request["model"], response))
            return response

        self._completion = jevharness.wrap(metered, harness=self.harness)

    def _query(self, messages: list[dict[str, Any]], **settings: Any) -> Any:
        if not any(message["role"] == "assistant" for message in messages) or not self._episode:
            self._episode = _episode_name(messages)
        with self.harness.episode(self._episode):
            response = self._completion(
                model=self.config.model_name,
                messages=messages,
                tools=[BASH_TOOL],
                **(self.config.model_kwargs | settings),
            )
        # Any step may be the last, so a sample that runs in the background must be charged to this one.
        self.harness.flush()
        return response

    def _calculate_cost(self, response: Any) -> dict[str, Any]:
        calls = self._uncharged
        self._uncharged = []
        charged = [{"model": model, "cost": self._price(model, reply)} for model, reply in calls]
        return {"cost": sum(call["cost"] for call in charged), "llm_calls": charged}

    def _price(self, model: str, response: Any) -> Any:
        return LitellmModel(model_name=model, cost_tracking=self.config.cost_tracking)._calculate_cost(response)["cost"]

    def serialize(self) -> dict[str, Any]:
        serialized = super().serialize()
        serialized["info"]["jevharness_episode"] = self._episode
        return serialized


def _episode_name(messages: list[dict[str, Any]]) -> str:
    """From the task's text, so that calibration counts all steps and reruns of a task as one task."""
    task = next((message["content"] for message in messages if message["role"] == "user"), "")
    return f"mini-swe-agent {sha256(ascii(task).encode()).hexdigest()[:16]}"
