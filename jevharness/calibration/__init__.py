"""Thresholds with a bound on waste, from replays of held-out episodes."""
