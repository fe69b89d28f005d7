"""Every way of reaching an LLM, each as a function from a chat request to a chat message."""

import asyncio
import atexit
import functools
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import openai

from tests.support.dialects import from_blocks, from_items, to_anthropic, to_responses

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

SDKS = ["chat", "responses", "chained", "anthropic", "bedrock", "vertex"]
WAYS = [
    f"{name}{manner}"
    for name in (*SDKS, "litellm", "router")
    for manner in ("", " streamed", " async", " async streamed")
]
PROXIED = [f"{name}{manner}" for name in SDKS[:4] for manner in ("", " streamed")]


def make_client(name, origin, is_async):
    if name in ("chat", "responses", "chained"):
        return (openai.AsyncOpenAI if is_async else openai.OpenAI)(
            base_url=f"{origin}/v1", api_key="sk-secret", max_retries=0
        )
    if name in ("litellm", "router"):
        import litellm

        deployment = {"model": "openai/gpt-4o", "api_base": f"{origin}/v1", "api_key": "sk-secret"}
        if name == "router":
            return litellm.Router(model_list=[{"model_name": "*", "litellm_params": deployment}], num_retries=0)
        return litellm.acompletion if is_async else litellm.completion
    import anthropic

    suffix, settings = {
        "anthropic": ("", {"api_key": "sk-secret"}),
        "bedrock": ("Bedrock", {"aws_access_key": "a", "aws_secret_key": "secret", "aws_region": "us-east-1"}),
        "vertex": ("Vertex", {"region": "us-east5", "project_id": "p", "access_token": "secret"}),
    }[name]
    return getattr(anthropic, f"{'Async' * is_async}Anthropic{suffix}")(base_url=origin, max_retries=0, **settings)


@functools.cache
def shared_runner():
    """One loop, closed at exit: litellm leaves a task on each loop that it sees, and those must be cancelled."""
    atexit.register((runner := asyncio.Runner(loop_factory=asyncio.new_event_loop)).close)
    return runner


class Interface:
    """`prepare` gets the client, to wrap it."""

    def __init__(self, way, origin, prepare=lambda client: client):
        self.name, self.origin = way.split()[0], origin
        self.is_async, self.streamed = "async" in way, "streamed" in way
        self.client = prepare(make_client(self.name, origin, self.is_async))
        self.loop = shared_runner().get_loop() if self.is_async else None
        self.chain = None, []
        self.usage = None

    def __call__(self, request):
        return self.message(self.send(self.translate(request)), request)

    def translate(self, request):
        if self.name in ("anthropic", "bedrock", "vertex"):
            return to_anthropic(request)
        if self.name == "litellm":
            return request | {"api_base": f"{self.origin}/v1", "api_key": "sk-secret", "custom_llm_provider": "openai"}
        if self.name not in ("responses", "chained"):
            return request
        previous, known = self.chain
        if self.name == "chained" and known and request["messages"][: len(known)] == known:
            fresh = to_responses(request | {"messages": request["messages"][len(known) :]})["input"]
            return to_responses(request) | {"input": fresh, "previous_response_id": previous}
        return to_responses(request)

    def send(self, body):
        return self.loop.run_until_complete(self.send_async(body)) if self.loop else self.send_sync(body)

    def resource(self):
        if self.name == "chat":
            return self.client.chat.completions, "get_final_completion"
        if self.name in ("responses", "chained"):
            return self.client.responses, "get_final_response"
        return self.client.messages, "get_final_message"

    def send_sync(self, body):
        if self.name in ("litellm", "router"):
            reply = getattr(self.client, "completion", self.client)(**body, **self.stream_options())
            return self.joined(reply, list(reply)) if self.streamed else reply
        resource, final = self.resource()
        if not self.streamed:
            return resource.create(**body)
        with resource.stream(**body) as stream:
            return getattr(stream, final)()

    async def send_async(self, body):
        if self.name in ("litellm", "router"):
            reply = await getattr(self.client, "acompletion", self.client)(**body, **self.stream_options())
            return self.joined(reply, [chunk async for chunk in reply]) if self.streamed else reply
        resource, final = self.resource()
        if not self.streamed:
            return await resource.create(**body)
        async with resource.stream(**body) as stream:
            return await getattr(stream, final)()

    def stream_options(self):
        return {"stream": True, "stream_options": {"include_usage": True}} if self.streamed else {}

    def joined(self, stream, chunks):
        import litellm

        assert isinstance(stream, litellm.CustomStreamWrapper)
        return litellm.stream_chunk_builder(chunks)

    def message(self, reply, request):
        body = reply.model_dump(exclude_none=True, warnings=False)
        self.usage = body.get("usage")
        if "choices" in body:
            message = body["choices"][0]["message"]
            for call in message.get("tool_calls") or []:
                call.pop("index", None)
            return {
                key: message[key] for key in ("role", "content", "tool_calls", "reasoning_content") if message.get(key)
            }
        (message,) = from_items(body["output"]) if "output" in body else from_blocks("assistant", body["content"])
        self.chain = body["id"], [*request["messages"], message]
        return message


@contextmanager
def serving(upstream, home, *options):
    """`jevharness serve` in a process of its own. Yields its origin."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["serve", *(["--upstream", upstream] if upstream else []), "--home", home, "--port", port, *options]
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen([sys.executable, "-m", "jevharness", *map(str, command)], stdout=subprocess.DEVNULL)
        )
        stack.callback(process.terminate)
        for _ in range(1200):
            assert process.poll() is None
            with socket.socket() as knock:
                if knock.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
