"""One call to a server's tool, and what its answer means."""

import json
from contextlib import suppress
from typing import Any

from mcp import ClientSession, types

from roundsman.authoring.tools import Rules, ToolError, TransientError
from roundsman.core.values import Json, as_text, cut
from roundsman_worker.tools.mcp.catalogue import Entry
from roundsman_worker.tools.mcp.errors import BadAnswer, ErrorAnswer, NoAnswer
from roundsman_worker.tools.mcp.server import Server
from roundsman_worker.tools.toolset import InternalToolContext

KEY_IN_META = "roundsman/idempotency-key"
MAX_ERROR_BYTES = 3000
IN_PART = "The call failed, but may have been done in part."


async def call(
    server: Server, entry: Entry, rules: Rules, ctx: InternalToolContext, arguments: dict[str, Json]
) -> Json:
    async def send(client: ClientSession) -> Any:
        # Not the SDK's `Client.call_tool`, which answers some replies by sending the call again.
        meta: Any = {KEY_IN_META: ctx.idempotency_key}
        return await client.call_tool(entry.name, arguments, meta=meta, allow_input_required=True)

    if rules.effect == "unsafe" and not (rules.repeatable or rules.polls) and _has_just_failed(ctx):
        raise ToolError(f"This very call was just made, so it was not made again. {IN_PART}")
    try:
        # The SDK learns from a session's listing which arguments go in headers too.
        list_first = "x-mcp-header" in as_text(entry.parameters)
        # Half, so that a call which never left is not taken for one that timed out.
        reach_s = rules.timeout_s / 2
        return _read(await server.ask(ctx.tenant, send, reach_s=reach_s, list_first=list_first))
    except ErrorAnswer as error:
        said = cut(ctx.scrubber.text(str(error)), MAX_ERROR_BYTES)
        raise ToolError(said if rules.effect == "read" else f"{said}\n{IN_PART}") from None
    except (BadAnswer, NoAnswer) as error:
        if rules.effect != "read":
            raise
        raise (TransientError if isinstance(error, NoAnswer) else ToolError)(str(error)) from None


def _has_just_failed(ctx: InternalToolContext) -> bool:
    """Whether the run's last write was this same call, and may have been done in part."""
    writes = (a for a in reversed(ctx.run.ledger.by_id.values()) if a.effect not in (None, "read"))
    this, last = next(writes), next(writes, None)
    if last is None or last.fingerprint != this.fingerprint:
        return False
    return last.status == "failed" and (last.error or "").endswith(IN_PART)


def _read(result: types.Result) -> Json:
    if not isinstance(result, types.CallToolResult):
        raise ErrorAnswer("The server asked for a person's input, which a run cannot give.")
    text, data = "\n".join(map(_text_of, result.content)), result.structured_content
    if result.is_error:
        raise ErrorAnswer(text or as_text(data or "The server gave no reason."))
    if data is None:
        return text
    if isinstance(data, dict) and data.keys() == {"result"}:
        return data["result"]  # how servers wrap a value that is no object
    with suppress(ValueError, RecursionError):
        if not text or json.loads(text) == data:
            return data
    return {"text": text, "data": data}


def _text_of(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource():
            return f"[{block.resource.uri}, not shown]"
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[{block.mime_type}, not shown]"
