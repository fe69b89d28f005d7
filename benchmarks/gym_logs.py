"""Prints the script's episodes in DecisionGym as logs, on tasks that `train decider` never uses.

python benchmarks/gym_logs.py TASKS > gym.jsonl
"""

import json
import sys

from jevharness.importers.native import render_episode
from jevharness.training.decider.shop import scripted_episode

for number in range(int(sys.argv[1])):
    print(json.dumps(render_episode(scripted_episode(f"recorded {number}"))))
