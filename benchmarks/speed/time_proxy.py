"""`jevharness serve` with one worker, beside the same calls made straight to the upstream."""

import asyncio
import json
import resource
import time
from itertools import pairwise
from urllib.parse import urlsplit

from agents import SIZES, library_home, request
from clock import alone, median, p99
from time_clients import compare
from upstream import EVENTS, FLOWING, GAP, upstream

STREAMS = (200, 2000)


async def stream(origin, body, delay):
    """On a bare socket: an HTTP client would take more of the machine than the proxy does."""
    await asyncio.sleep(delay)
    start, arrivals, received = time.perf_counter(), [], b""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(origin).port)
    head = b"POST %schat/completions HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: %d\r\n\r\n"
    writer.write(head % (FLOWING, len(body)) + body)
    while not received.endswith(b"\r\n0\r\n\r\n"):
        chunk = await reader.read(2**16)
        assert chunk, received[-300:]
        received += chunk
        arrivals += [1000 * (time.perf_counter() - start)] * (b"data:" in chunk)
    writer.close()
    assert received.count(b"data:") == EVENTS
    return arrivals


async def streams(origin, count):
    asked = (request(SIZES[0], n, False) | {"stream": True} for n in range(count))
    # All are open together for the second half of the first one's life.
    spread = EVENTS * GAP / 2 / count
    bodies = [json.dumps(each).encode() for each in asked]
    found = await asyncio.gather(*(stream(origin, body, n * spread) for n, body in enumerate(bodies)))
    first, gaps = [each[0] for each in found], [later - early for each in found for early, later in pairwise(each)]
    return {
        "first_event_ms": median(first),
        "first_event_p99_ms": p99(first),
        "gap_p99_ms": p99(gaps),
        "whole_ms": median(each[-1] for each in found),
    }


def through_proxy(origin, home):
    import psutil

    from tests.support.interfaces import PROXIED, Interface, serving

    rows = []
    with serving(origin, home) as proxy:
        for way in (way for way in PROXIED if "chained" not in way):
            for size in SIZES:
                found = compare(way, size, Interface(way, origin), Interface(way, proxy))
                rows.append(found | {"added_ms": round(found["passed_ms"] - found["plain_ms"], 2)})
        [server] = psutil.Process().children()
        for count in STREAMS:
            rows.append({"streams": count, "through": "nothing"} | asyncio.run(streams(origin, count)))
            rows[-1] |= {"cpu_s": "", "process_mb": ""}
            before = sum(server.cpu_times()[:2])
            rows.append({"streams": count, "through": "the proxy"} | asyncio.run(streams(proxy, count)))
            rows[-1] |= {"cpu_s": round(sum(server.cpu_times()[:2]) - before, 1)}
            rows[-1] |= {"process_mb": server.memory_info().rss // 2**20}
    return rows


def measure(folder, shared):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 3 * max(STREAMS))), hard))
    with upstream() as origin:
        yield from alone(through_proxy, origin, library_home(folder))
