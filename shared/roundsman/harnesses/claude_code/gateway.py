"""The Messages API on loopback, for one child process."""

import json
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

from aiohttp import web

from roundsman.core.log.transcript import Text, ToolCall
from roundsman.harnesses.claude_code import private
from roundsman.harnesses.claude_code.child import MAX_MESSAGE_BYTES

Respond = Callable[[dict[str, Any], str | None], Awaitable[Sequence[Text | ToolCall]]]
"""Given a request's body and its sub-agent's id, it returns the reply's parts."""


class Gateway(NamedTuple):
    url: str
    token: str


@asynccontextmanager
async def open_gateway(
    respond: Respond, fail: Callable[[Exception], None]
) -> AsyncIterator[Gateway]:
    token = secrets.token_urlsafe(32)

    async def handle(request: web.BaseRequest) -> web.Response:
        given = request.headers.get("x-api-key", "").encode(errors="replace")
        if not secrets.compare_digest(given, token.encode()):
            return web.Response(status=401)
        if (request.method, request.path) != ("POST", "/v1/messages"):
            return web.Response(status=404)
        try:
            body = json.loads(await request.clone(client_max_size=MAX_MESSAGE_BYTES).read())
            parts = await respond(body, request.headers.get(private.AGENT_ID))
        except Exception as error:
            fail(error)
            return web.Response(status=400)
        events = _events(body["model"], parts)
        stream = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)
        return web.Response(text=stream, content_type="text/event-stream")

    server = web.Server(handle, access_log=None, handler_cancellation=True)
    runner = web.ServerRunner(server, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield Gateway(f"http://127.0.0.1:{runner.addresses[0][1]}", token)
    finally:
        await runner.cleanup()


def _events(model: str, parts: Sequence[Text | ToolCall]) -> Iterator[dict[str, Any]]:
    # With no usage, it never applies the context window or the price of a model that is not ours.
    usage = {"input_tokens": 0, "output_tokens": 0}
    message = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
    yield {
        "type": "message_start",
        "message": {**message, "model": model, "content": [], "usage": usage},
    }
    for index, part in enumerate(parts):
        block: dict[str, Any]
        if isinstance(part, Text):
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": part.text}
        else:
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(part.arguments)}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    reason = "tool_use" if any(isinstance(part, ToolCall) for part in parts) else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}
