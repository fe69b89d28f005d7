"""`jevharness audit --verify`: tests what replay assumes, on the user's own LLM. It runs no tool."""
