"""Finding the tools that a request needs in a large catalogue. Start at `index.py`."""
