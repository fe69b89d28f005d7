"""A whole call through each wrapped client, in turns with the same call unwrapped."""

from agents import SIZES, library_home, request
from clock import allocated_kb, alone, median, ms
from upstream import upstream

ROUNDS = dict(zip(SIZES, (30, 11), strict=True))


def compare(way, size, plain, wrapped):
    times = {"plain_ms": [], "passed_ms": [], "local_ms": []}
    for n in range(1000, 1000 + ROUNDS[size]):
        passed, local = (plain.translate(request(size, n, local)) for local in (False, True))
        if n == 1000:
            from_llm, from_us = (str(wrapped.send(body).model_dump(warnings=False)) for body in (passed, local))
            assert "the LLM" in from_llm and "get_member" in from_us and "the LLM" not in from_us
        for each, send, body in zip(times.values(), (plain, wrapped, wrapped), (passed, passed, local), strict=True):
            each.append(ms(send.send, body))
    found = {name: median(each) for name, each in times.items()}
    ratios = {f"{name}_x": round(found[f"{name}_ms"] / found["plain_ms"], 2) for name in ("passed", "local")}
    return {"client": way, "messages": size} | found | ratios


class LangChain:
    def __init__(self, way, origin, prepare=lambda client: client):
        from langchain_google_genai import ChatGoogleGenerativeAI
        from langchain_openai import ChatOpenAI

        if "gemini" in way:
            self.model = prepare(ChatGoogleGenerativeAI(model="gpt-4o", base_url=origin, api_key="key", vertexai=False))
        else:
            self.model = prepare(ChatOpenAI(model="gpt-4o", base_url=f"{origin}/v1", api_key="key"))

    def translate(self, request):
        return request

    def send(self, body):
        return self.model.invoke(body["messages"], tools=body["tools"])


def every_way(origin, home):
    from jevharness import Harness, wrap
    from tests.support.interfaces import WAYS, Interface

    harness, rows = Harness(home), []
    for way in [*(way for way in WAYS if "chained" not in way), "langchain", "langchain-gemini"]:
        kind = LangChain if "langchain" in way else Interface
        plain, wrapped = kind(way, origin), kind(way, origin, lambda client: wrap(client, harness=harness))
        for size in SIZES:
            found, body = compare(way, size, plain, wrapped), plain.translate(request(size, 999, False))
            harness.flush()
            memory = {"plain_kb": allocated_kb(plain.send, body), "passed_kb": allocated_kb(wrapped.send, body)}
            rows.append(found | memory)
    assert not harness.failures, harness.failures
    return rows


def measure(folder, shared):
    with upstream() as origin:
        yield from alone(every_way, origin, library_home(folder))
