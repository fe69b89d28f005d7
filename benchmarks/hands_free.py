"""Calls saved over time by `wrap(client, read_only=..., learn=True)`, from an empty folder and with no command run.

    python benchmarks/hands_free.py PLOT.svg [--episodes 1000] [--pause 5]

The LLM is the gym's script behind a loopback server, which counts the calls. Each task is also played without
jevharness. On the way the prompt gains two rules, a tool is added, and the LLM's name changes.
"""

import argparse
import logging
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil
from openai import DefaultHttpxClient, OpenAI

import jevharness
from jevharness.bench.loop import run_task
from jevharness.bench.stand_in import StandIn
from jevharness.gym.server import ScriptedLLM
from jevharness.gym.shop import READ_ONLY, TOOLS, definition
from jevharness.gym.tasks import VARIANTS, make_task
from jevharness.report.charts import BOTTOM, HEIGHT, LEFT, RIGHT, TOP, WIDTH, Axis, Chart

PHASES = ("empty folder", "prompt edit", "new tool", "new LLM")
NEW_TOOL = definition("get_store_hours", "Get the opening hours of a store.", ["city"])
IDLE_SECONDS = 0.1
WINDOW = 20
SETTLED = 100


class Played(NamedTuple):
    phase: int
    calls: int
    calls_alone: int
    local_steps: int
    success: bool
    success_alone: bool


def play(episodes: int, pause: float, home: str) -> list[Played]:
    played = []
    with ScriptedLLM() as server:
        plain = OpenAI(base_url=server.url, api_key="none", http_client=DefaultHttpxClient(trust_env=False))
        client = jevharness.wrap(plain, home, read_only=READ_ONLY, learn=True)
        for number in range(episodes):
            phase = number * len(PHASES) // episodes
            variant = replace(VARIANTS["base"], new_rules="prompt" if phase >= 1 else "")
            request = {"model": "scripted", "tools": TOOLS}
            if phase >= 2:
                request["tools"] = [*TOOLS, NEW_TOOL]
            if phase >= 3:
                request["model"] = "scripted-successor"
            seed = f"hands-free {number}"
            before = server.calls
            run = run_task(
                lambda asked: client.chat.completions.create(**asked).model_dump(), make_task(seed, variant), request
            )
            calls = server.calls - before
            alone = run_task(StandIn(error_rate=0), make_task(seed, variant), request)
            played.append(Played(phase, calls, alone.turns, run.turns - calls, run.success, alone.success))
            # A real LLM's episode takes seconds. Only the worker has a use for them.
            time.sleep(pause if psutil.Process().children() else IDLE_SECONDS)
    return played


def saved(played: list[Played]) -> float:
    return 1 - sum(episode.calls for episode in played) / sum(episode.calls_alone for episode in played)


def print_table(played: list[Played]) -> None:
    print(f"| After | Episodes until the first local step | Calls saved | In the last {SETTLED} |\n|---|--:|--:|--:|")
    for phase, name in enumerate(PHASES):
        own = [episode for episode in played if episode.phase == phase]
        first = next((number for number, episode in enumerate(own) if episode.local_steps), "never")
        print(f"| {name} | {first} | {saved(own):.1%} | {saved(own[-SETTLED:]):.1%} |")
    solved = sum(episode.success for episode in played)
    solved_alone = sum(episode.success_alone for episode in played)
    print(f"Overall {saved(played):.1%} saved. Tasks solved: {solved}, and {solved_alone} without jevharness.")


def plot(played: list[Played]) -> str:
    ends = range(WINDOW, len(played) + 1, WINDOW // 4)
    shares = [saved(played[end - WINDOW : end]) for end in ends]
    across = Axis("episode", 0, len(played), "{:,.0f}".format, len(PHASES))
    up = Axis.covering(f"LLM calls saved, last {WINDOW} episodes", shares)
    chart = Chart(across, up, [])
    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for value, label in up.marks:
        parts.append(f'<path d="M{LEFT} {chart.y(value)}H{RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 4}" y="{chart.y(value) + 3}" text-anchor="end">{label}</text>')
    for (value, label), name in zip(across.marks, [*PHASES, ""], strict=True):
        parts.append(f'<path d="M{chart.x(value)} {TOP}V{BOTTOM}" stroke="#999" stroke-dasharray="3"/>')
        parts.append(f'<text x="{chart.x(value)}" y="{BOTTOM + 14}" text-anchor="middle">{label}</text>')
        parts.append(f'<text x="{chart.x(value) + 3}" y="{TOP - 3}">{name}</text>')
    line = " ".join(f"{chart.x(end)},{chart.y(share)}" for end, share in zip(ends, shares, strict=True))
    parts.append(f'<polyline points="{line}" fill="none" stroke="#1f6feb" stroke-width="1.5"/>')
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 32}" text-anchor="middle">{across.title}</text>')
    parts.append(f'<text transform="translate(12 {BOTTOM}) rotate(-90)">{up.title}</text>')
    head = f'xmlns="http://www.w3.org/2000/svg" width="{1.5 * WIDTH:g}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    return "\n".join([f'<svg {head} font-family="sans-serif" font-size="9">', *parts, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", type=Path)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--pause", type=float, default=5, help="Seconds between episodes while the worker runs.")
    arguments = parser.parse_args()
    os.environ.pop("JEVHARNESS_JOURNAL", None)
    logging.basicConfig(format="%(relativeCreated)7d ms  %(message)s")
    logging.getLogger("jevharness").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        result = play(arguments.episodes, arguments.pause, folder)
    print_table(result)
    arguments.plot.write_text(plot(result))
