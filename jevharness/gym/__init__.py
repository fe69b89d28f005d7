"""DecisionGym: a simulated shop, its customers, and a scripted stand-in for the LLM that serves them."""
