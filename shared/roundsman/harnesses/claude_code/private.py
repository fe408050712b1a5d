"""Every private name of the Claude Agent SDK that is used, and its two patches."""

import inspect
import shutil
from collections.abc import AsyncGenerator, Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, CLINotFoundError, SdkMcpTool, Transport
from claude_agent_sdk._internal.client import InternalClient
from claude_agent_sdk._internal.transport.subprocess_cli import SubprocessCLITransport
from mcp.types import Tool

from roundsman.authoring.port import current_calls
from roundsman.core.errors import SetupError

RunQuery = Callable[[ClaudeAgentOptions, Transport], AsyncGenerator[Any]]

CALL_ID = "claudecode/toolUseId"
"""The key of a call's id in the `_meta` of an MCP request."""
AGENT_ID = "x-claude-code-agent-id"
"""The header that names the sub-agent from which a model request comes."""


def find_cli(options: ClaudeAgentOptions) -> str:
    """The absolute path of the program that the SDK would start."""
    try:
        path = str(options.cli_path or SubprocessCLITransport("", options)._find_cli())
    except CLINotFoundError:
        raise SetupError(
            "ClaudeCode: this claude-agent-sdk came without Claude Code. Install it, and set "
            "cli_path in the options."
        ) from None
    if (found := shutil.which(path)) is None:
        raise SetupError(f"ClaudeCode: {path} is not a program. Check cli_path.")
    return str(Path(found).absolute())


def command(options: ClaudeAgentOptions) -> list[str]:
    return SubprocessCLITransport("", replace(options, cli_path=find_cli(options)))._build_command()


def server_tools(server: Any) -> list[tuple[Tool, SdkMcpTool[Any]]] | None:
    """The tools of a server that `create_sdk_mcp_server` made, or None for any other.

    A call through the server would turn each exception into a result, and so hide a failed write.
    """
    try:
        listing, calling = (
            inspect.getclosurevars(server.get_request_handler(method).handler).nonlocals
            for method in ("tools/list", "tools/call")
        )
        by_name = inspect.getclosurevars(calling["run_tool"]).nonlocals["tools_by_name"]
        return [(listed, by_name[listed.name]) for listed in listing["tools"]]
    except (AttributeError, KeyError, TypeError):
        return None


@cache
def intercept_queries(host: Callable[[RunQuery, ClaudeAgentOptions], AsyncGenerator[Any]]) -> None:
    """Inside a run, pass each `query()` to `host`, and refuse any other start of Claude Code."""
    process_query: Any = InternalClient.process_query
    connect = SubprocessCLITransport.connect

    def hosted_query(
        client: InternalClient, prompt: Any, options: ClaudeAgentOptions, transport: Any = None
    ) -> Any:
        if (calls := current_calls.get()) is None:
            return process_query(client, prompt, options, transport)
        if transport is not None:
            raise calls.refuse("A query() with its own transport cannot be metered. Leave it out.")
        return host(partial(process_query, client, prompt), options)

    async def guarded_connect(transport: SubprocessCLITransport) -> None:
        if (calls := current_calls.get()) is not None:
            raise calls.refuse(
                "A ClaudeSDKClient in a tool or a hook cannot be metered. Use query() there."
            )
        await connect(transport)

    InternalClient.process_query = hosted_query  # type: ignore[method-assign, assignment]
    SubprocessCLITransport.connect = guarded_connect  # type: ignore[method-assign, assignment]
