"""The library's agent in closed loop: a scripted LLM that reacts to what it is shown, the tools, and a loop."""

import json
import re
import uuid

from tests.support import episode, request, says


def llm(chat):
    """Takes the first step whose result it has not seen, wherever in the conversation results stand."""
    text = " ".join(message.get("content") or "" for message in chat["messages"])
    recorded = episode(int(re.search(r"reader(\d+)@", text)[1]))
    seen = ["member_id", "loans", r'\bopen\\?"', "renewed"]
    for position, sign in zip((2, 4, 6, 8), seen, strict=True):
        if not re.search(sign, text):
            (call,) = recorded[position]["tool_calls"]
            return recorded[position] | {"tool_calls": [call | {"id": f"call_{uuid.uuid4().hex}"}]}
    return says("It is renewed.")


def run_loop(ask, who=900, **changes):
    """The messages of one whole episode."""
    recorded = episode(who)
    results = {recorded[i]["tool_calls"][0]["function"]["name"]: recorded[i + 1] for i in (2, 4, 6, 8)}
    messages = recorded[:2]
    while len(messages) < 30:
        messages.append(ask(request(messages=list(messages), **changes)))
        if not messages[-1].get("tool_calls"):
            break
        messages += [results[c["function"]["name"]] | {"tool_call_id": c["id"]} for c in messages[-1]["tool_calls"]]
    return messages


def gist(messages):
    return [
        (
            each["role"],
            each.get("content") or "",
            [(c["function"]["name"], json.loads(c["function"]["arguments"])) for c in each.get("tool_calls") or []],
        )
        for each in messages
    ]


def find_member(email: str) -> dict:
    """Find a member by email address."""
    return {"member_id": f"M{10_000 + int(email[6:].partition('@')[0])}"}


def get_member(member_id: str) -> dict:
    """Get a member's details."""
    return {"member_id": member_id, "loans": [f"L-{40_000 + int(member_id[1:])}"]}


def get_loan(loan_id: str) -> dict:
    """Get a loan."""
    return {"loan_id": loan_id, "status": "open"}


def renew_loan(loan_id: str) -> dict:
    """Renew a loan."""
    return {"loan_id": loan_id, "status": "renewed"}


FUNCTIONS = [find_member, get_member, get_loan, renew_loan]
