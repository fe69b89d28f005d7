"""Logs, requests and commands that the tests share. Every LLM here is a script."""

import json
import os
import sqlite3
from contextlib import closing

from click.testing import CliRunner

from jevharness import Proposal
from jevharness.cli import main

SYSTEM = "You are a library's assistant. Identify the member before you open any loan."


def tool(name, description="", **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": schema, "strict": True}
    return {"type": "function", "function": function}


STRING = {"type": "string"}
TOOLS = [
    tool("find_member", "Find a member by email address.", email=STRING),
    tool("get_member", "Get a member's details.", member_id=STRING),
    tool("get_loan", "Get a loan.", loan_id=STRING),
    tool("renew_loan", "Renew a loan.", loan_id=STRING),
]


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def step(name, result, call_id=None, **arguments):
    """A call and its result."""
    call_id = call_id or f"call_{name}_{'_'.join(map(str, arguments.values()))}"
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": result if isinstance(result, str) else json.dumps(result)},
    ]


def episode(n, system=SYSTEM):
    """System, user, three lookups, a write and a last word. The agent's steps are at 2, 4, 6, 8 and 10."""
    email, member, loan = f"reader{n}@example.org", f"M{10_000 + n}", f"L-{50_000 + n}"
    return [
        {"role": "system", "content": system},
        user(f"Please renew loan {loan} for me. My email is {email}."),
        *step("find_member", {"member_id": member}, email=email),
        *step("get_member", {"member_id": member, "loans": [loan]}, member_id=member),
        *step("get_loan", {"loan_id": loan, "status": "open"}, loan_id=loan),
        *step("renew_loan", {"loan_id": loan, "status": "renewed"}, loan_id=loan),
        says("It is renewed."),
    ]


def request(upto=4, who=900, system=SYSTEM, **changes):
    """By default the member has just been found, so that get_member comes next."""
    return {"model": "gpt-4o", "tools": TOOLS, "messages": episode(who, system)[:upto]} | changes


def write_logs(path, episodes, **fields):
    lines = ({"messages": messages, "tools": TOOLS, "model": "gpt-4o"} | fields for messages in episodes)
    path.write_text("".join(json.dumps({k: v for k, v in line.items() if v is not None}) + "\n" for line in lines))
    return path


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_json(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def learn(folder, episodes, read_only="find_*,get_*", settings="", **fields):
    """A home that has learned these episodes, with no control group to make verdicts vary."""
    home = folder / "home"
    home.mkdir(exist_ok=True)
    (home / "jevharness.yaml").write_text(f"control: 0\n{settings}\n")
    run_json("learn", write_logs(folder / "logs.jsonl", episodes, **fields), "--home", home, "--read-only", read_only)
    return home


def calls_of(verdict):
    calls = verdict.reply["choices"][0]["message"]["tool_calls"] if verdict.local else []
    return [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]


def completion(message, **fields):
    finish = "tool_calls" if message.get("tool_calls") else "stop"
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {"id": "llm", "object": "chat.completion", "created": 0, "model": "gpt-4o", "choices": [choice]} | fields


def play(harness, messages, **changes):
    """Run an episode through a harness, with the recording as LLM and tools. Returns each step's verdict."""
    history, verdicts, renamed = [], [], {}
    for message in messages:
        if message["role"] == "assistant":
            verdict = harness.before_llm({"model": "gpt-4o", "tools": TOOLS, "messages": list(history)} | changes)
            verdicts.append(verdict)
            if verdict.local:
                local = verdict.reply["choices"][0]["message"]
                assert local["tool_calls"][0]["function"] == message["tool_calls"][0]["function"]
                renamed[message["tool_calls"][0]["id"]] = local["tool_calls"][0]["id"]
                message = local
            else:
                harness.after_llm(verdict, completion(message))
        elif message.get("tool_call_id") in renamed:
            message = message | {"tool_call_id": renamed[message["tool_call_id"]]}
        history.append(message)
    return verdicts


def rows(home, query):
    if url := os.environ.get("JEVHARNESS_JOURNAL"):
        import psycopg

        with psycopg.connect(url, options="-c search_path=jevharness", row_factory=psycopg.rows.dict_row) as connection:
            return connection.execute(query).fetchall()
    with closing(sqlite3.connect(home / "journal.db")) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(query)]


class Always:
    """A decider that is sure of these calls, whatever it is shown."""

    def __init__(self, *calls):
        self.calls = calls

    def propose(self, conversation):
        return [Proposal(name, arguments, 0.99, 0.99) for name, arguments in self.calls]


def trusting(*read_only, **settings):
    points = {"tool": {"threshold": 0.9}, "argument": {"threshold": 0.9}}
    return {"tools": {"read_only": list(read_only or ["*"])}, "points": points, "control": 0} | settings
