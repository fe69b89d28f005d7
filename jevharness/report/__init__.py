"""Evidence for people: the live comparison, episodes step by step, and one self-contained page."""
