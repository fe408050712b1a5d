"""All that is used of the SDK and Claude Code but is not documented, and the two patches."""

import inspect
import json
import os
import re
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
FOR_EVER_MS = 2**31 - 1
"""The longest that a JavaScript timer can be set for."""

_SWITCHES = {
    # It makes no request but those of its conversations, and makes each once.
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": 1,
    "CLAUDE_CODE_MAX_RETRIES": 0,
    "DISABLE_COMPACT": 1,
    "MAX_MCP_OUTPUT_TOKENS": FOR_EVER_MS,  # or it asks for a count of a long result's tokens
    # What it does must follow from the log, and not from timing or from files.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": 1,
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": 1,
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": 1,
    "CLAUDE_CODE_FORK_SUBAGENT": 0,
    "CLAUDE_CODE_MAX_CONCURRENT_SUBAGENTS": FOR_EVER_MS,
    # After eight, it would take an answer that a Stop hook has blocked. `max_rounds` ends that.
    "CLAUDE_CODE_STOP_HOOK_BLOCK_CAP": FOR_EVER_MS,
    # Its prompts have no text that differs from one request to the next.
    "CLAUDE_CODE_ATTRIBUTION_HEADER": 0,
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": 1,
    "CLAUDE_CODE_TOTAL_TOKENS_REMINDER": "off",
    # Every tool is offered, under the name that we give it, and a reply's calls start together.
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": 1,
    "CLAUDE_CODE_MAX_TOOL_USE_CONCURRENCY": FOR_EVER_MS,
    # A request may wait for a queue, a timer or an outage. Time-outs are the worker's business.
    "API_TIMEOUT_MS": FOR_EVER_MS,
    "API_FORCE_IDLE_TIMEOUT": 0,
    "CLAUDE_ENABLE_BYTE_WATCHDOG": 0,
    "CLAUDE_ENABLE_STREAM_WATCHDOG": 0,
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS": FOR_EVER_MS,
    "CLAUDE_ASYNC_AGENT_STALL_TIMEOUT_MS": FOR_EVER_MS,
    "CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT": 0,
    "MCP_TOOL_TIMEOUT": FOR_EVER_MS,
}

_SETTINGS = {"attribution": {"commit": "", "pr": ""}, "includeGitInstructions": False}

# These differ from one replay to the next.
_AGENT_STATISTICS = re.compile(r"\nagentId: \w+.*\n<usage>[^<]*</usage>$")
_SET_ASIDE = (
    r"<persisted-output>\nOutput too large \S+ Full output saved to: "
    r"({home}(?:/\.?[\w-]+)+\.(txt|json))\n.*?</persisted-output>"
)


def environment(home: str, gateway_url: str, token: str) -> dict[str, str]:
    """All of the child's environment."""
    return {name: str(value) for name, value in _SWITCHES.items()} | {
        "HOME": home,
        "TMPDIR": home,
        "PATH": os.defpath,
        "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
        "ANTHROPIC_BASE_URL": gateway_url,
        "ANTHROPIC_API_KEY": token,
        # A request for any other host then comes to the gateway, which refuses it.
        "HTTP_PROXY": gateway_url,
        "HTTPS_PROXY": gateway_url,
        "NO_PROXY": "127.0.0.1",
    }


def without_statistics(result: str) -> str:
    return _AGENT_STATISTICS.sub("", result)


def in_full(text: str, home: str) -> str:
    """Claude Code moves a long text to a file in its home, which the model has no tool to read."""

    def read(found: re.Match[str]) -> str:
        saved = Path(found[1]).read_text(errors="replace")
        return "\n".join(b["text"] for b in json.loads(saved)) if found[2] == "json" else saved

    return re.sub(_SET_ASIDE.format(home=re.escape(home)), read, text, flags=re.S)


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
    options = replace(options, cli_path=find_cli(options), settings=json.dumps(_SETTINGS))
    return SubprocessCLITransport("", options)._build_command()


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
