"""One episode, as each tool would log it, reads as the live request does."""

import json
from pathlib import Path

import pytest

from jevharness import Harness
from jevharness.formats import CHAT
from jevharness.importers import read_logs
from jevharness.policy.arguments import fits_schema
from tests.support import SYSTEM, TOOLS, completion, episode, request, run_json, says, user

FUNCTIONS = [each["function"] for each in TOOLS]


def read(records, indent=None):
    Path("log").write_text("".join(json.dumps(record, indent=indent) + "\n" for record in records))
    return read_logs([Path("log")], None, pytest.fail).episodes


def turns(n):
    messages = episode(n)
    return [(f"{n}-{at}", messages[:at], messages[at]) for at in (2, 4, 6, 8, 10)]


def calls(message):
    return [
        (each["id"], each["function"]["name"], each["function"]["arguments"]) for each in message.get("tool_calls", ())
    ]


def as_anthropic(message):
    if message["role"] == "tool":
        return user([{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}])
    uses = [{"type": "tool_use", "id": i, "name": name, "input": json.loads(a)} for i, name, a in calls(message)]
    return {"role": message["role"], "content": uses or [{"type": "text", "text": message["content"]}]}


def as_item(message):
    if message["role"] == "tool":
        return {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    items = ({"type": "function_call", "call_id": i, "name": name, "arguments": a} for i, name, a in calls(message))
    return next(items, message)


def as_parts(message):
    parts = [{"type": "tool_call", "id": i, "name": name, "arguments": json.loads(a)} for i, name, a in calls(message)]
    if message["role"] == "tool":
        parts = [{"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}]
    return {"role": message["role"], "parts": parts or [{"type": "text", "content": message["content"]}]}


def as_langchain(message):
    kind = {"user": "Human", "assistant": "AI"}.get(message["role"], message["role"].title())
    fields = {"content": message["content"] or "", "tool_call_id": message.get("tool_call_id")}
    fields["tool_calls"] = [{"id": i, "name": name, "args": json.loads(a)} for i, name, a in calls(message)]
    return {"lc": 1, "type": "constructor", "id": ["langchain", "messages", f"{kind}Message"], "kwargs": fields}


def flat(prefix, value):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {key: leaf for name, item in items for key, leaf in flat(f"{prefix}.{name}", item).items()}


def otlp(n, name, attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    spans = [{"traceId": f"t{n}", "spanId": name, "attributes": pairs}, {"traceId": f"t{n}", "spanId": "http"}]
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]}


def chat(n):
    for name, history, reply in turns(n):
        yield {"request": request(messages=history), "response": completion(reply, id=name)}


def chat_streamed(n):
    for name, history, reply in turns(n):
        events = CHAT.events({}, completion(reply, id=name))
        yield {
            "request_body": json.dumps(request(messages=history)),
            "response_body": "".join(f"data: {json.dumps(event)}\n\n" for event in events),
        }


def chat_batch(n):
    for name, history, reply in turns(n):
        yield {"custom_id": name, "response": {"status_code": 200, "body": completion(reply, id=name)}}
        yield {"custom_id": name, "url": "/v1/chat/completions", "body": request(messages=history)}


def bare_requests(n):
    return [request(upto, n) for upto in (2, 4, 6, 8, 10, 11)]


def anthropic(n):
    tools = [{"name": f["name"], "description": f["description"], "input_schema": f["parameters"]} for f in FUNCTIONS]
    for name, history, reply in turns(n):
        body = {"model": "gpt-4o", "system": SYSTEM, "tools": tools, "messages": [*map(as_anthropic, history[1:])]}
        yield {"request": body, "response": as_anthropic(reply) | {"id": name, "type": "message", "stop_reason": "end"}}


def responses_chain(n):
    previous = None
    for name, history, reply in turns(n):
        body = {"model": "gpt-4o", "tools": FUNCTIONS, "previous_response_id": previous}
        body["input"] = [*map(as_item, history[-1:] if previous else history)]
        yield {"request": body, "response": {"id": name, "output": [as_item(reply)]}}
        previous = name


def litellm(n):
    common = {"call_type": "acompletion", "model": "azure/eu", "model_group": "gpt-4o"}
    yield common | {"call_type": "aembedding", "messages": [user("a query")]}
    for name, history, reply in turns(n):
        payload = common | {"messages": history, "model_parameters": {"tools": TOOLS}}
        yield payload | {"status": "failure", "response": {}}
        yield payload | {"status": "success", "response": completion(reply, id=name)}


def genai(n):
    for name, history, reply in turns(n):
        attributes = {
            "gen_ai.system_instructions": [{"type": "text", "content": SYSTEM}],
            "gen_ai.input.messages": [*map(as_parts, history[1:])],
            "gen_ai.output.messages": [as_parts(reply)],
            "gen_ai.tool.definitions": FUNCTIONS,
        }
        yield otlp(n, name, {k: json.dumps(v) for k, v in attributes.items()} | {"gen_ai.request.model": "gpt-4o"})


def genai_events(n):
    for name, history, reply in turns(n):
        told = [(f"gen_ai.{message['role']}.message", message) for message in history]
        events = [
            {"name": event, "attributes": {"gen_ai.event.content": json.dumps(body)}}
            for event, body in (*told, ("gen_ai.choice", {"message": reply}))
        ]
        attributes = {"gen_ai.request.model": "gpt-4o", "gen_ai.tool.definitions": json.dumps(TOOLS)}
        yield {"context": {"trace_id": f"t{n}", "span_id": name}, "attributes": attributes, "events": events}


def openllmetry_in_jaeger(n):
    def spelled(message):
        return message | {"tool_calls": [{"id": i, "name": name, "arguments": a} for i, name, a in calls(message)]}

    functions = [each | {"parameters": json.dumps(each["parameters"])} for each in FUNCTIONS]
    for name, history, reply in turns(n):
        attributes = flat("gen_ai", {"prompt": [*map(spelled, history)], "completion": [spelled(reply)]})
        attributes |= flat("llm.request.functions", functions) | {"gen_ai.request.model": "gpt-4o"}
        tags = [{"key": key, "type": "string", "value": value} for key, value in attributes.items()]
        yield {"data": [{"spans": [{"traceID": f"t{n}", "spanID": name, "tags": tags}]}]}


def openinference_attributes(history, reply):
    def spelled(message):
        return {"message": message | {"tool_calls": [{"tool_call": call} for call in message.get("tool_calls", ())]}}

    llm = {"input_messages": [*map(spelled, history)], "output_messages": [spelled(reply)], "model_name": "gpt-4o"}
    return llm | {"tools": [{"tool": {"json_schema": json.dumps(each)}} for each in TOOLS]}


def openinference(n):
    for name, history, reply in turns(n):
        yield otlp(n, name, flat("llm", openinference_attributes(history, reply)) | {"openinference.span.kind": "LLM"})


def phoenix(n):
    for name, history, reply in turns(n):
        attributes = {"llm": openinference_attributes(history, reply)}
        yield {"context": {"trace_id": f"t{n}", "span_id": name}, "attributes": attributes}


def langfuse(n):
    definitions = [{"role": "tool", "content": each} for each in TOOLS]
    generations = [
        {"type": "GENERATION", "model": "gpt-4o", "input": json.dumps(history + definitions), "output": reply}
        for _, history, reply in turns(n)
    ]
    yield {"id": f"t{n}", "observations": [each | {"traceId": f"t{n}"} for each in (*generations, {"type": "SPAN"})]}


def langsmith(n):
    extra = {"invocation_params": {"model": "gpt-4o", "tools": TOOLS}}
    for name, history, reply in turns(n):
        yield {"id": name, "run_type": "llm", "inputs": {"messages": [[*map(as_langchain, history)]]}, "extra": extra}
        yield {"id": name, "end_time": "now", "outputs": {"generations": [[{"message": as_langchain(reply)}]]}}


def vercel(n):
    def spelled(message):
        if message["role"] == "tool":
            output = {"type": "text", "value": message["content"]}
            return {
                "role": "tool",
                "content": [{"type": "tool-result", "toolCallId": message["tool_call_id"], "output": output}],
            }
        parts = [
            {"type": "tool-call", "toolCallId": i, "toolName": name, "input": json.loads(a)}
            for i, name, a in calls(message)
        ]
        return {"role": message["role"], "content": parts or message["content"]}

    tools = [
        json.dumps({"name": f["name"], "description": f["description"], "inputSchema": f["parameters"]})
        for f in FUNCTIONS
    ]
    for name, history, reply in turns(n):
        attributes = {"ai.model.id": "gpt-4o", "ai.prompt.messages": json.dumps([*map(spelled, history)])}
        made = [{"toolCallId": i, "toolName": name, "input": a} for i, name, a in calls(reply)]
        attributes |= {"ai.response.toolCalls": json.dumps(made)} if made else {"ai.response.text": reply["content"]}
        yield otlp(n, f"outer {name}", attributes | {"ai.operationId": "ai.generateText"})
        attributes |= {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.tools": tools}
        yield {"traceId": f"t{n}", "spanId": name, "attributes": attributes}


REQUESTS = [
    *(chat, chat_streamed, chat_batch, bare_requests, anthropic, responses_chain, litellm, genai, genai_events),
    *(openllmetry_in_jaeger, openinference, phoenix, langfuse, langsmith, vercel),
]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("logged", REQUESTS)
def test_requests_read_as_live_ones_do_even_in_reverse(logged, indent):
    episodes = read([*logged(1), *logged(2)][::-1], indent)
    assert [each.steps for each in episodes] == [(1, 3, 5, 7, 9)] * 2
    assert {each.conversation.messages for each in episodes} == {CHAT.parse(request(11, n)).messages for n in (1, 2)}
    agents = {(each.conversation.system, each.conversation.llm, each.conversation.tools.digest) for each in episodes}
    assert agents == {(SYSTEM, "gpt-4o", CHAT.parse(request()).tools.digest)}


def test_a_model_learned_from_spans_answers_live_requests():
    read(span for n in range(30) for span in genai(n))
    assert run_json("learn", "log", "--read-only", "find_*,get_*")["episodes"] == 30
    assert Harness().before_llm(request()).local


def claude_code(n):
    yield {"type": "summary", "summary": "A renewal"}
    for at, message in enumerate(map(as_anthropic, episode(n)[1:])):
        links = {"sessionId": f"s{n}", "uuid": f"u{at}", "parentUuid": f"u{at - 1}" if at else None}
        yield links | {"type": message["role"], "message": message | {"id": f"m{at}", "model": "gpt-4o"}}


def pi(n):
    yield {"type": "session", "id": f"s{n}", "cwd": "/"}
    yield {"type": "message", "message": says([]) | {"stopReason": "aborted", "model": "other"}}
    for message in episode(n)[1:]:
        if uses := calls(message):
            blocks = [{"type": "toolCall", "id": i, "name": name, "arguments": json.loads(a)} for i, name, a in uses]
            message = says(blocks) | {"model": "gpt-4o"}
        elif message["role"] == "tool":
            message = {"role": "toolResult", "toolCallId": message["tool_call_id"], "content": message["content"]}
        yield {"type": "message", "message": message}


def codex(n):
    yield {"type": "session_meta", "payload": {"id": f"s{n}"}}
    yield {"type": "turn_context", "payload": {"model": "gpt-4o"}}
    yield from ({"type": "response_item", "payload": as_item(message)} for message in episode(n))


def mini_swe_agent(n):
    info = {"config": {"model": {"model_name": "gpt-4o"}}}
    yield {"trajectory_format": "1.1", "info": info, "messages": [*episode(n), {"role": "exit", "content": ""}]}


def swe_agent(n):
    history = [{"tool_call_ids": [each.pop("tool_call_id", None)]} | each for each in episode(n)]
    yield {"trajectory": [], "history": history, "replay_config": json.dumps({"agent": {"model": {"name": "gpt-4o"}}})}


def tau2(n):
    messages = [
        {"role": each["role"], "content": each["content"], "id": each.get("tool_call_id")}
        | {"tool_calls": [{"id": i, "name": name, "arguments": json.loads(a)} for i, name, a in calls(each)]}
        for each in episode(n)[1:]
    ]
    messages += [user(None) | {"tool_calls": [{"name": "restart"}]}, {"role": "tool", "requestor": "user"}]
    simulation = {"id": f"r{n}", "task_id": "7", "reward_info": {"reward": 1.0}, "messages": messages}
    yield {"info": {"agent_info": {"llm": "gpt-4o"}}, "simulations": [simulation]}


@pytest.mark.parametrize("logged", [claude_code, pi, codex, mini_swe_agent, swe_agent, tau2])
def test_an_agents_own_record_gives_its_messages_and_model(logged):
    episodes = read([*logged(1), *logged(2), *logged(1)])
    assert [each.conversation.messages for each in episodes] == [CHAT.parse(request(11, n)).messages for n in (1, 2)]
    assert {each.conversation.llm for each in episodes} == {"gpt-4o"}


def test_tau_bench_gives_task_and_success():
    episodes = read([[{"task_id": 0 * n, "trial": n, "reward": n, "traj": episode(0)} for n in (0, 1.0)]])
    assert [(each.task_id, each.success) for each in episodes] == [("0", False), ("0", True)]


def test_an_action_written_as_text_is_a_call_with_a_result():
    messages = [user("Fix it."), says("No action."), user("Give one."), says("Look.\n```bash\nls\n```"), user("a.py")]
    [found] = read([{"trajectory_format": "1", "messages": messages}])
    assert {at: call.key for at, call in found.conversation.answers.items()} == {4: ("bash", '{"command": "ls"}')}


def test_claude_code_joins_the_pieces_of_a_reply_and_splits_at_a_rewind():
    def entry(name, parent, message, reply=None):
        links = {"sessionId": "s", "uuid": name, "parentUuid": parent}
        return links | {"type": message["role"], "message": message | {"id": reply, "model": "claude"}}

    _, ask, first, found, second, opened = map(as_anthropic, episode(1)[:6])
    main, rewound = read(
        [
            *(entry("a", None, ask), entry("b", "a", first, "m1"), entry("c", "b", found)),
            *(entry("d", "b", second, "m1"), entry("e", "d", opened), entry("f", "e", says("Found."), "m2")),
            *(entry("g", "f", user("Renew.")), entry("h", "g", says("Renewed."), "m3")),
            *(entry("i", "f", user("Cancel.")), entry("j", "i", says("Cancelled."), "m4")),
        ]
    )
    assert [call.name for call in main.conversation.messages[1].calls] == ["find_member", "get_member"]
    assert (main.steps, rewound.steps, rewound.conversation.messages[-1].text) == ((1, 4, 6), (6,), "Cancelled.")


@pytest.mark.parametrize(
    ("pattern", "counts"),
    [
        ("anthropic-messages/*", (1, 4, 4)),
        ("claude-code/*", (1, 2, 2)),
        ("langfuse/langgraph*", (1, 1, 1)),
        ("langfuse/openai*", (1, 1, 1)),
        ("langfuse/pydantic*", (2, 4, 3)),
        ("langsmith/*", (5, 4, 0)),
        ("litellm/*", (1, 5, 5)),
        ("mini-swe-agent/*", (2, 60, 59)),
        ("openai-finetune/*", (3, 18, 18)),
        ("openai-responses/*", (2, 2, 2)),
        ("otel/*genai*", (2, 4, 3)),
        ("otel/*openinference*", (4, 2, 1)),
        ("otel/*openllmetry*", (1, 1, 1)),
        ("pi/*", (2, 42, 41)),
        ("swe-agent/*", (3, 27, 26)),
        ("tau1-results/*", (3, 15, 15)),
        ("tau2-results/*", (20, 148, 148)),
    ],
)
def test_real_logs_give_their_episodes_calls_and_results(shared, pattern, counts):
    found = [
        each.conversation for each in read_logs(sorted(shared.glob(f"logs/{pattern}")), None, pytest.fail).episodes
    ]
    assert (len(found), sum(len(each.calls) for each in found), sum(len(each.answers) for each in found)) == counts
    inferred = (each for each in found if each.tools.inferred)
    assert all(fits_schema(each.tools[call.name], call.parsed) for each in inferred for call in each.calls)


def test_one_real_trace_in_two_exports_counts_once(shared):
    logs = read_logs([*shared.glob("logs/langfuse/pydantic*"), *shared.glob("logs/otel/*genai*")], None, pytest.fail)
    assert (len(logs.episodes), logs.duplicates) == (2, 4)
