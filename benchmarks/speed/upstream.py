"""The stand-in for the LLM, in a process of its own. It reads no request, so its time hides none of ours."""

import asyncio
import json
import multiprocessing
import socket
from contextlib import contextmanager, suppress

from tests.support import replies, says

FLOWING = b"/flowing/"
EVENTS, GAP = 50, 0.04
"""Under FLOWING, a stream has this many events, this many seconds apart."""
LONG, LONG_EVENTS = b"/long/", 4000


def answers():
    said = says("From the LLM.")
    chat, responses, anthropic = replies.chat_reply(said), replies.responses_reply(said), replies.anthropic_reply(said)
    gemini = replies.gemini_reply(said)
    return {
        b"enerateContent": (gemini, [*replies.sse(replies.gemini_events(gemini))]),
        b"/chat/completions": (chat, [*replies.sse(replies.chat_events(chat))]),
        b"/responses": (responses, [*replies.sse(replies.responses_events(responses))]),
        b"invoke-with-response-stream": (anthropic, [*replies.aws_frames(replies.anthropic_events(anthropic))]),
        b"": (anthropic, [*replies.sse(replies.anthropic_events(anthropic))]),
    }


async def _answer(head, body, writer, known):
    path = head.split()[1]
    whole, events = next(answer for ending, answer in known.items() if ending in path)
    if b"stream" not in path and b'"stream":true' not in body and b'"stream": true' not in body:
        content = json.dumps(whole).encode()
        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
            % (len(content), content)
        )
        return
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    more = EVENTS - len(events) if FLOWING in path else LONG_EVENTS if LONG in path else 0
    for event in [events[0], *events[1:2] * more, *events[1:], b""]:
        writer.write(b"%x\r\n%s\r\n" % (len(event), event))
        if FLOWING in path and event:
            await asyncio.sleep(GAP)


def _serve(listener):
    known = answers()

    async def connection(reader, writer):
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int((head.lower().partition(b"content-length:")[2] or b"0").split()[0])
                await _answer(head, await reader.readexactly(length), writer, known)
        writer.close()

    async def main():
        await (await asyncio.start_server(connection, sock=listener, backlog=4096, limit=2**24)).serve_forever()

    asyncio.run(main())


@contextmanager
def upstream():
    """Yields its origin."""
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()
