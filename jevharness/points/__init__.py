"""Decision points: `questions` turns a state into a question, and `modes` turns its answer into a decision."""
