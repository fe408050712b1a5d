"""A model on loopback, in a process of its own so that its CPU is nobody's.

It replies with some text and one tool call, until it has made the calls that `work.prompt` asks
for. The model's name says how it streams, if it is asked to.
"""

import asyncio
import json
import multiprocessing
import re
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache

from benchmarks.work import CHUNK, STREAMS, decision
from tests.support import provider_streams
from tests.support.provider import PATHS, Answer, Call, Seen, Tokens

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
CHAT_FIELDS = {
    "id": "chatcmpl-bench",
    "object": "chat.completion.chunk",
    "created": 1,
    "model": "m",
}
TEXT, ARGUMENTS = "TEXT", "ARGS"
"""Short enough that the test provider sends each in one event, where it can be replaced."""

_MODEL = re.compile(rb'"model": ?"([\w-]+)"')
_LAST_TURN = re.compile(rb"Make (\d+) calls")
_STREAMED = re.compile(rb'"stream": ?true')
_RESULT = re.compile(rb'"role": ?"tool"|"function_call_output"|"tool_result"')


@cache
def _template(protocol: str, is_last: bool) -> list[str]:
    seen = Seen(protocol, {"stream_options": {"include_usage": True}}, {}, "", 0)
    calls = [] if is_last else [Call("act", ARGUMENTS, "CALL_ID")]
    answer = Answer(TEXT, calls=calls, usage=Tokens(2000, 200))
    body, ending = provider_streams.STREAMS[protocol](answer, seen, 1)

    def written(event: dict) -> str:
        if "type" in event:
            return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
        return f"data: {json.dumps(CHAT_FIELDS | event)}\n\n"

    return [event if isinstance(event, str) else written(event) for event in body + ending]


def _chunk(event: str) -> bytes:
    return b"%x\r\n%s\r\n" % (len(event), event.encode())


def _stamped(event: str) -> bytes:
    return _chunk(event.replace(TEXT, f"{time.monotonic():.3f} "))


def _completion(text: str, turn: int, is_last: bool) -> bytes:
    """A whole response of Chat Completions, not streamed."""
    function = {"name": "act", "arguments": json.dumps(decision(turn))}
    calls = None if is_last else [{"id": f"call_{turn}", "type": "function", "function": function}]
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "stop" if is_last else "tool_calls"}
    usage = {"prompt_tokens": 2000, "completion_tokens": 200, "total_tokens": 2200}
    body = CHAT_FIELDS | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head = HEAD.replace(b"text/event-stream", b"application/json")
    return head + _chunk(json.dumps(body)) + _chunk("")


async def _reply(writer: asyncio.StreamWriter, protocol: str, body: bytes) -> None:
    stream, turn = STREAMS[_MODEL.search(body)[1].decode()], len(_RESULT.findall(body))
    is_last = bool(asked := _LAST_TURN.search(body)) and turn >= int(asked[1])
    if not _STREAMED.search(body):
        writer.write(_completion(CHUNK * stream.chunks, turn, is_last))
        return
    arguments = json.dumps(json.dumps(decision(turn)))[1:-1]
    writer.write(HEAD)
    for event in _template(protocol, is_last):
        event = event.replace(ARGUMENTS, arguments).replace("CALL_ID", f"call_{turn}")
        if TEXT in event and "delta" in event:
            for word in [_chunk(event.replace(TEXT, CHUNK))] * stream.chunks:
                writer.write(_stamped(event) if stream.stamped else word)
                if stream.gap_s:
                    await asyncio.sleep(stream.gap_s)
        else:
            writer.write(_chunk(event.replace(TEXT, CHUNK * stream.chunks)))
    writer.write(_chunk(""))


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            body = await reader.readexactly(int(re.search(r"content-length: (\d+)", head)[1]))
            await _reply(writer, PATHS[head.split()[1]], body)
    writer.close()


def _serve() -> str:
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(_converse, "127.0.0.1", 0, backlog=4096))
    threading.Thread(target=loop.run_forever, daemon=True).start()  # until its process ends
    return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@contextmanager
def running_model() -> Iterator[str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process.submit(_serve).result()
