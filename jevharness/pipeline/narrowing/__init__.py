"""Sends the LLM a short, stable list of tools, with a search-and-call pair that reaches the rest.

The pair is served here and hidden from the caller. `stage` edits the request, `shortlist` picks the list, `pair`
answers the LLM's searches, and `memory` keeps what the caller never sends back.
"""
