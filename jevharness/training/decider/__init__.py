"""`jevharness train decider`: supervised training on an agent's states, then optionally GRPO in the gym."""
