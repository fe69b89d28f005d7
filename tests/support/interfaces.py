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

from tests.support.dialects import from_blocks, from_items, from_parts, to_anthropic, to_gemini, to_responses

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

OPENAI = ("chat", "responses", "chained")
ANTHROPIC = ("anthropic", "threaded", "bedrock", "vertex")
GOOGLE = ("gemini", "gemini-vertex")
LITELLM = ("litellm", "router", "litellm-responses", "litellm-chained", "router-responses")
WAYS = [
    f"{name}{manner}"
    for name in (*OPENAI, *ANTHROPIC, *GOOGLE, *LITELLM)
    for manner in ("", " streamed", " async", " async streamed")
]
PROXIED = [f"{name}{manner}" for name in (*OPENAI, *ANTHROPIC[:2], *GOOGLE) for manner in ("", " streamed")]


def google_client(origin, is_vertex=False):
    """With credentials of its own, so that google-auth looks for none."""
    from google import genai
    from google.oauth2.credentials import Credentials

    settings = {"api_key": "sk-secret"}
    if is_vertex:
        settings = {"project": "p", "location": "us-east5", "credentials": Credentials("sk-secret")}
    return genai.Client(vertexai=is_vertex, http_options={"base_url": origin}, **settings)


def make_client(name, origin, is_async):
    if name in GOOGLE:
        return google_client(origin, "vertex" in name)
    if name in OPENAI:
        return (openai.AsyncOpenAI if is_async else openai.OpenAI)(
            base_url=f"{origin}/v1", api_key="sk-secret", max_retries=0
        )
    if name in LITELLM:
        import litellm

        deployment = {"model": "openai/gpt-4o", "api_base": f"{origin}/v1", "api_key": "sk-secret"}
        if "router" in name:
            return litellm.Router(model_list=[{"model_name": "*", "litellm_params": deployment}], num_retries=0)
        return getattr(litellm, "a" * is_async + litellm_function(name))
    import anthropic

    suffix, settings = {
        "anthropic": ("", {"api_key": "sk-secret"}),
        "threaded": ("", {"api_key": "sk-secret"}),
        "bedrock": ("Bedrock", {"aws_access_key": "a", "aws_secret_key": "secret", "aws_region": "us-east-1"}),
        "vertex": ("Vertex", {"region": "us-east5", "project_id": "p", "access_token": "secret"}),
    }[name]
    return getattr(anthropic, f"{'Async' * is_async}Anthropic{suffix}")(base_url=origin, max_retries=0, **settings)


def litellm_function(name):
    return "responses" if "-" in name else "completion"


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
        previous, known = self.chain
        goes_on = known and request["messages"][: len(known)] == known
        fresh = request | {"messages": request["messages"][len(known) :]}
        if self.name in GOOGLE:
            body = to_gemini(request)
            return {"model": body.pop("model"), "contents": body.pop("contents"), "config": body}
        if self.name == "threaded" and goes_on:
            body = {key: value for key, value in to_anthropic(fresh).items() if key != "tools"}
            return body | {"extra_body": {"thread": {"type": "continue", "previous_message_id": previous}}}
        if self.name == "threaded":
            return to_anthropic(request) | {"extra_body": {"thread": {"type": "create"}}}
        if self.name in ANTHROPIC:
            return to_anthropic(request)
        body = request if self.name in ("chat", "litellm", "router") else to_responses(request)
        if "chained" in self.name and goes_on:
            body = body | {"input": to_responses(fresh)["input"], "previous_response_id": previous}
        if "litellm" in self.name:
            return body | {"api_base": f"{self.origin}/v1", "api_key": "sk-secret", "custom_llm_provider": "openai"}
        return body

    def send(self, body):
        return self.loop.run_until_complete(self.send_async(body)) if self.loop else self.send_sync(body)

    def resource(self):
        if self.name == "chat":
            return self.client.chat.completions, "get_final_completion"
        if self.name in OPENAI:
            return self.client.responses, "get_final_response"
        return self.client.messages, "get_final_message"

    def function(self):
        """For the clients that have one function to call, with or without a stream."""
        if self.name in GOOGLE:
            models = self.client.aio.models if self.is_async else self.client.models
            return models.generate_content_stream if self.streamed else models.generate_content
        function = getattr(self.client, "a" * self.is_async + litellm_function(self.name), self.client)
        options = {} if "-" in self.name else {"stream_options": {"include_usage": True}}
        return functools.partial(function, stream=True, **options) if self.streamed else function

    def send_sync(self, body):
        if self.name in (*LITELLM, *GOOGLE):
            reply = self.function()(**body)
            return self.joined(reply, list(reply)) if self.streamed else reply
        resource, final = self.resource()
        if not self.streamed:
            return resource.create(**body)
        with resource.stream(**body) as stream:
            return getattr(stream, final)()

    async def send_async(self, body):
        if self.name in (*LITELLM, *GOOGLE):
            reply = await self.function()(**body)
            return self.joined(reply, [chunk async for chunk in reply]) if self.streamed else reply
        resource, final = self.resource()
        if not self.streamed:
            return await resource.create(**body)
        async with resource.stream(**body) as stream:
            return await getattr(stream, final)()

    def joined(self, stream, chunks):
        if self.name in GOOGLE:
            parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
            chunks[-1].candidates[0].content.parts = parts
            return chunks[-1]
        import litellm
        from litellm.responses.streaming_iterator import BaseResponsesAPIStreamingIterator

        if "-" in self.name:
            assert isinstance(stream, BaseResponsesAPIStreamingIterator)
            return chunks[-1].response
        assert isinstance(stream, litellm.CustomStreamWrapper)
        return litellm.stream_chunk_builder(chunks)

    def message(self, reply, request):
        if self.name in GOOGLE:
            usage = reply.usage_metadata
            self.usage = {"output_tokens": usage.candidates_token_count + (usage.thoughts_token_count or 0)}
            content = reply.candidates[0].content.model_dump(mode="json", by_alias=True, exclude_none=True)
            return from_parts("assistant", content["parts"])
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
