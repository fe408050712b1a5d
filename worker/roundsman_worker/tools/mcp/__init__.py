"""The `MCP()` toolset: lists a server's tools, and calls them."""

import base64
import json
import os
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from mcp import ClientSession, types

from roundsman.authoring.agent import Agent
from roundsman.authoring.schemas import CONTEXT, SchemaSignature
from roundsman.authoring.tools import Rules, Tool, ToolError, TransientError
from roundsman.client.attachments import Attachment
from roundsman.core.errors import SetupError
from roundsman.core.rules.effects import PARTLY_DONE, REPEATS_PARTIAL_WRITE
from roundsman.core.secret_paths import leaves, replaced
from roundsman.core.values import Json, as_text, cut
from roundsman.runtime.secret_detection import secrets_in_setting
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman.toolsets import MCP
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.failures import OutcomeUnknown
from roundsman_worker.tools.mcp.listing import ListedTool, list_all_tools, listing_of, portable_name
from roundsman_worker.tools.mcp.server import Server
from roundsman_worker.tools.mcp.session import BadAnswer, ErrorAnswer, NoAnswer
from roundsman_worker.tools.toolset import InternalToolContext, LoadedToolset, TypedToolError

LISTING_CONNECT_S = 30

KEY_IN_META = "roundsman/idempotency-key"
MAX_ERROR_BYTES = 3000


class LoadedMcp(LoadedToolset):
    _server: Server

    def __init__(self, declared: MCP, agent: Agent, settings: Settings) -> None:
        self._declared, self._agent, self._settings = declared, agent, settings
        self._servers = [each.name for each in agent.tools if isinstance(each, MCP)]
        self._taken = {each.name for each in agent.tools if isinstance(each, Tool | Agent)}
        self.lists_as = declared.name
        self.secrets = list(_secrets_of(declared))

    @asynccontextmanager
    async def running(self, store: Store) -> AsyncIterator[None]:
        self._check_command()
        self._server = Server(self._declared, Credentials(store, self._settings), self.secrets)
        try:
            yield
        finally:
            await self._server.close()

    async def list_tools(self, ctx: InternalToolContext) -> Json:
        try:
            tools = await self._server.ask(ctx.tenant, list_all_tools, connect_s=LISTING_CONNECT_S)
        except ErrorAnswer as error:
            raise ToolError(str(error)) from None
        except (BadAnswer, NoAnswer) as error:
            raise TransientError(str(error)) from None
        return listing_of(tools, self._declared)

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        """Build tools from a run's stored listing, which may be older than the current `allow`."""
        listed_tools, allowed = map(ListedTool.model_validate, listing), self._declared.allow
        return [
            self._tool(listed) for listed in listed_tools if not allowed or listed.name in allowed
        ]

    def _tool(self, listed: ListedTool) -> Tool[..., Any]:
        async def function(**arguments: Any) -> Json:
            ctx = arguments.pop(CONTEXT)
            return await _call_tool(self._server, listed, rules, ctx, arguments)

        declared = self._declared
        options: dict[str, Any] = {
            "effect": listed.hinted if declared.trust_hints else declared.effect or "unsafe",
            "approval": declared.approval,
            "timeout_s": declared.timeout_s,
            "retries": declared.retries,
            **declared.rules.get(listed.name, {}),
        }
        name = portable_name(declared.name, listed.name, self._taken, self._servers)
        rules = Rules(name=name, **options)
        signature = SchemaSignature(listed.description, listed.parameters, InternalToolContext)
        return Tool(function, rules, signature)

    def _check_command(self) -> None:
        declared = self._declared
        if not declared.command:
            return
        program, where = declared.command[0], f"Agent {self._agent.name}: MCP {declared.name}"
        if declared.cwd and not declared.cwd.is_dir():
            raise SetupError(f"{where}: there is no folder {declared.cwd}.")
        path = declared.cwd / program if declared.cwd and os.sep in program else program
        if not shutil.which(path, path=declared.env.get("PATH")):
            raise SetupError(f"{where}: the program {program} was not found.")


def _secrets_of(declared: MCP) -> Iterator[str]:
    """The secrets that the declaration passes to the server."""
    query = parse_qsl(urlsplit(declared.url or "").query)
    options = pairwise(["", *(declared.command or ())])  # such as `--token VALUE`
    flags = [(name if name.startswith("-") else "", value) for name, value in options]
    for name, value in (*declared.headers.items(), *declared.env.items(), *query, *flags):
        yield from secrets_in_setting(name, value)


async def _call_tool(
    server: Server,
    listed: ListedTool,
    rules: Rules,
    ctx: InternalToolContext,
    arguments: dict[str, Json],
) -> Json:
    async def send(client: ClientSession) -> Any:
        # Not the SDK's `Client.call_tool`, which answers some replies by sending the call again.
        meta: Any = {KEY_IN_META: ctx.idempotency_key}
        return await client.call_tool(listed.name, arguments, meta=meta, allow_input_required=True)

    if rules.effect == "unsafe" and not (rules.repeatable or rules.polls) and _repeats_failure(ctx):
        raise TypedToolError(REPEATS_PARTIAL_WRITE, "partly_done")
    try:
        # The SDK learns from a session's listing which arguments go in headers too.
        list_first = "x-mcp-header" in as_text(listed.parameters)
        # Half, so that a call which was never sent is not mistaken for one that timed out.
        connect_s = rules.timeout_s / 2
        result = await server.ask(ctx.tenant, send, connect_s=connect_s, list_first=list_first)
        return _read_result(result)
    except ErrorAnswer as error:
        message = cut(ctx.scrubber.text(str(error)), MAX_ERROR_BYTES)
        if rules.effect == "read":
            raise ToolError(message) from None
        raise TypedToolError(f"{message}\n{PARTLY_DONE}", "partly_done") from None
    except (BadAnswer, NoAnswer) as error:
        if rules.effect != "read":
            raise OutcomeUnknown(str(error)) from None
        raise (TransientError if isinstance(error, NoAnswer) else ToolError)(str(error)) from None


def _repeats_failure(ctx: InternalToolContext) -> bool:
    """A write runs alone, so it is the one call in flight."""
    ledger = ctx.run.ledger
    return ledger.repeats_partial_write(ledger.in_flight[-1])


def _read_result(result: types.Result) -> Json:
    if not isinstance(result, types.CallToolResult):
        raise ErrorAnswer("The server asked for a person's input, which a run cannot give.")
    blocks = list(map(_read_block, result.content))
    text = "\n".join(block for block in blocks if isinstance(block, str))
    files = [block for block in blocks if isinstance(block, Attachment)]
    value = _text_or_data(text, _without_copies(result.structured_content, files))
    if result.is_error:
        raise ErrorAnswer(as_text(value) or "The server gave no reason.")
    return [*[value] * (value != ""), *files] if files else value


def _without_copies(data: Json, files: list[Attachment]) -> Json:
    """Servers often repeat a file in their structured content, where it would be sent as text."""
    if not files:
        return data
    encoded = {base64.b64encode(file.data).decode() for file in files}
    copies = (path for path, value in leaves(data) if value in encoded)
    return replaced(data, dict.fromkeys(copies, "[attached]"))


def _text_or_data(text: str, data: Json) -> Json:
    if data is None:
        return text
    if isinstance(data, dict) and data.keys() == {"result"}:
        return data["result"]  # how servers wrap a value that is not an object
    with suppress(ValueError, RecursionError):
        if not text or json.loads(text) == data:
            return data
    return {"text": text, "data": data}


def _read_block(block: types.ContentBlock) -> str | Attachment:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _file(str(blob.uri), blob.blob)
        case types.ImageContent():
            return _file("image", block.data)
        case types.ResourceLink():
            return f"[{block.name}: {block.uri}]"
    return f"[{getattr(block, 'mime_type', block.type)}, not shown]"


def _file(name: str, encoded: str) -> str | Attachment:
    with suppress(ValueError):
        return Attachment(base64.b64decode(encoded), name)
    return f"[{name}, not shown]"
