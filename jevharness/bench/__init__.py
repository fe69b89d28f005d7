"""Closed-loop runs that measure task success."""
