"""Sends the LLM a short, stable list of tools, with a search-and-call pair that reaches the rest.

The pair is served here and hidden from the caller. `narrower` picks the list and restores what was hidden, `exchange`
runs one request's hidden turns, and each wire format has an `Editor`.
"""
