"""A causal language model as a decider. `prompt` writes a question, and `prefill` reads the answer."""
