"""The tools of `MCP()`."""

import os
import shutil
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from roundsman.authoring.agent import Agent
from roundsman.authoring.tools import Rules, Tool, ToolError, TransientError
from roundsman.core.errors import SetupError
from roundsman.core.values import Json
from roundsman.runtime.secret_detection import secrets_in_setting
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman.toolsets import MCP
from roundsman_worker.tools.credentials import Credentials
from roundsman_worker.tools.mcp.calls import call
from roundsman_worker.tools.mcp.catalogue import Entry, listing_of, portable_name, read_pages
from roundsman_worker.tools.mcp.errors import BadAnswer, ErrorAnswer, NoAnswer
from roundsman_worker.tools.mcp.schemas import CONTEXT, SchemaSignature
from roundsman_worker.tools.mcp.server import Server
from roundsman_worker.tools.toolset import InternalToolContext, LoadedToolset

LISTING_REACH_S = 30

_PLAIN_RULES = {"max_calls": None, "cost_usd": 0, "polls": False, "repeatable": False}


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
            tools = await self._server.ask(ctx.tenant, read_pages, reach_s=LISTING_REACH_S)
        except ErrorAnswer as error:
            raise ToolError(str(error)) from None
        except (BadAnswer, NoAnswer) as error:
            raise TransientError(str(error)) from None
        return listing_of(tools, self._declared)

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        """The listing may be older than today's `allow`."""
        entries, allowed = map(Entry.model_validate, listing), self._declared.allow
        return [self._tool(entry) for entry in entries if not allowed or entry.name in allowed]

    def _tool(self, entry: Entry) -> Tool[..., Any]:
        async def function(**arguments: Any) -> Json:
            ctx = arguments.pop(CONTEXT)
            return await call(self._server, entry, rules, ctx, arguments)

        declared = self._declared
        terms: dict[str, Any] = {
            **_PLAIN_RULES,
            "effect": entry.hinted if declared.trust_hints else declared.effect or "unsafe",
            "approval": declared.approval,
            "timeout_s": declared.timeout_s,
            "retries": declared.retries,
            **declared.rules.get(entry.name, {}),
        }
        name = portable_name(declared.name, entry.name, self._taken, self._servers)
        rules = Rules(name=name, reconcile=None, queue=None, **terms)
        return Tool(function, rules, SchemaSignature(entry.description, entry.parameters))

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
    """Those that the agent's own code gives to the server."""
    query = parse_qsl(urlsplit(declared.url or "").query)
    options = pairwise(["", *(declared.command or ())])  # such as `--token VALUE`
    flags = [(name if name.startswith("-") else "", value) for name, value in options]
    for name, value in (*declared.headers.items(), *declared.env.items(), *query, *flags):
        yield from secrets_in_setting(name, value)
