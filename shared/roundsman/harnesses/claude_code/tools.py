"""The one MCP server that Claude Code sees. Each call of its tools goes to the ledger."""

import asyncio
import base64
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, cast

from claude_agent_sdk import ClaudeAgentOptions, McpServerConfig, SdkMcpTool
from jsonschema import Draft202012Validator
from mcp.server import Server
from mcp.types import CallToolRequestParams, CallToolResult, ListToolsResult, TextContent
from mcp.types import Tool as ListedTool
from referencing import Registry

from roundsman.authoring.port import CallOutcome, Calls, PartlyDone
from roundsman.client.attachments import Attachment
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import ToolCall, ToolDefinition, ToolResult
from roundsman.core.values import Json, copied
from roundsman.harnesses.claude_code import private

SERVER = "roundsman"
BUILT_IN_TOOLS = ("Agent", "StructuredOutput")
"""Those that stay on. They touch nothing outside the child."""
NO_SUCH_TOOL = "no such tool"
NOT_RUN = "The call was not made: the agent was stopped."

STAND_INS: dict[str, tuple[str, dict[str, str]]] = {
    "Bash": ("shell", {}),
    "Read": ("read_file", {"path": "file_path", "line": "offset"}),
    "Write": ("write_file", {"path": "file_path"}),
    "Edit": ("edit_file", {"path": "file_path", "old": "old_string", "new": "new_string"}),
}
"""For each built-in tool, the sandbox's tool that replaces it, and its arguments' other names.

The model and the ledger see the sandbox's names. Hooks and permissions see the built-in ones.
"""
MACHINE_TOOLS = {name: name for name in STAND_INS} | {
    "Glob": "Bash",
    "Grep": "Bash",
    "MultiEdit": "Edit",
    "NotebookEdit": "Edit",
}
"""Each built-in tool that uses files or a shell, and the one that does its work here."""


@dataclass(frozen=True)
class Tool:
    definition: ToolDefinition
    function: SdkMcpTool[Any] | None = None
    """The user's, unless this is one of the Roundsman `Agent`'s own tools."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The arguments that Claude Code knows by another name."""

    @property
    def is_own(self) -> bool:
        return self.function is None


def users_tools(options: ClaudeAgentOptions) -> dict[str, Tool]:
    """The tools of the options' MCP servers, by the names that the SDK would give them."""
    advice = "Use create_sdk_mcp_server, or add MCP(...) to the Agent's tools."
    if not isinstance(options.mcp_servers, dict):
        raise SetupError(f"ClaudeCode: mcp_servers in a file would not pass the ledger. {advice}")
    tools = {}
    for server, config in options.mcp_servers.items():
        found = private.server_tools(config.get("instance") if isinstance(config, dict) else None)
        if found is None:
            raise SetupError(
                f"ClaudeCode: the MCP server {server!r} would not pass the ledger. {advice}"
            )
        for listed, function in found:
            name = re.sub(r"[^\w-]", "_", f"mcp__{server}__{listed.name}", flags=re.ASCII)
            if name in tools:
                raise SetupError(f"ClaudeCode: two tools are named {name}.")
            definition = ToolDefinition(
                name=name, description=listed.description or "", parameters=listed.input_schema
            )
            tools[name] = Tool(definition, function)
    return tools


def full_name(name: str, tools: Mapping[str, Tool]) -> str:
    """The tool that a key of `rules` means."""
    short = [full for full, tool in tools.items() if tool.function and tool.function.name == name]
    match [name] if name in tools else short:
        case [only]:
            return only
        case []:
            known = ", ".join(tools) or "none"
            raise SetupError(f"ClaudeCode: rules names {name!r}, but the tools are: {known}.")
    raise SetupError(f"ClaudeCode: in rules, {name!r} could be {' or '.join(short)}. Say which.")


def named_by(rules: Iterable[str], name: str) -> bool:
    """Whether a list such as `allowed_tools` has this tool, its server, or a pattern for it."""
    return any(
        fnmatchcase(name, rule.partition("(")[0])
        or (rule.count("__") == 1 and name.startswith(f"{rule}__"))
        for rule in rules
    )


def agent_arguments(given: Mapping[str, Json]) -> dict[str, Json]:
    """Those of the Agent tool, less the ones that pick a model, a checkout or a cloud for it."""
    return {key: given[key] for key in ("description", "prompt", "subagent_type") if key in given}


class Toolbox:
    """The tools of one session, by the names that Claude Code knows, and their open calls."""

    def __init__(
        self,
        calls: Calls,
        options: ClaudeAgentOptions,
        own_tools: Sequence[ToolDefinition],
        fail: Callable[[Exception], None],
    ) -> None:
        self.tools = {
            name: tool
            for name, tool in (users_tools(options) | _own_tools(own_tools)).items()
            if not _is_withheld(options, name, tool)
        }
        server = Server(SERVER, on_list_tools=self._list, on_call_tool=self._call)
        server.middleware.clear()  # it would trace each call a second time
        self.servers: dict[str, McpServerConfig] = {
            SERVER: {"type": "sdk", "name": SERVER, "instance": server}
        }
        self._calls, self._fail = calls, fail
        self._known_as = {tool.definition.name: name for name, tool in self.tools.items()}
        self.open: dict[str, OpenCall] = {}
        """By id, from the model's reply until the next request of its conversation."""

    def expect(self, calls: Sequence[ToolCall]) -> list[ToolCall]:
        """Note a reply's calls, and return them as Claude Code is to see them.

        Ours come first and together, since it does not start a call beside one of its own.
        """
        ours = [call for call in calls if call.name in self._known_as]
        batch, shown = _Batch(call.id for call in ours), []
        for call in ours:
            name = self._known_as[call.name]
            self.open[call.id] = OpenCall(call, batch)
            arguments = _renamed(call.arguments, self.tools[name].renamed)
            shown.append(ToolCall(id=call.id, name=name, arguments=arguments))
        return shown + [self._built_in(c, batch, len(calls) == 1) for c in calls if c not in ours]

    def _built_in(self, call: ToolCall, batch: "_Batch", is_alone: bool) -> ToolCall:
        if call.name not in BUILT_IN_TOOLS:
            error = f"There is no tool named {call.name}."
            if stand_in := self.tools.get(call.name):
                error += f" Use {stand_in.definition.name}."
        elif call.fault:  # it has no arguments now, and a schema might accept that
            error = f"The arguments are {call.fault}."
        elif call.name == "Agent":
            return call.model_copy(update={"arguments": agent_arguments(call.arguments)})
        elif not is_alone:  # it would be the answer, even if another call then failed
            error = f"Read the other calls' results, and then call {call.name} by itself."
        else:
            return call
        self.open[call.id] = OpenCall(call, batch, outcome=CallOutcome(error=error))
        return ToolCall(id=call.id, name=NO_SUCH_TOOL, arguments={})

    def is_malformed(self, call_id: str | None) -> bool:
        """Whether the model wrote arguments that the tool does not take."""
        call = self.open.get(call_id or "")
        if call is None or call.asked.name not in self._known_as:
            return False
        schema = self.tools[self._known_as[call.asked.name]].definition.parameters
        validator = Draft202012Validator(schema, registry=Registry())
        return bool(call.asked.fault) or not validator.is_valid(call.asked.arguments)

    def shown_to_hook(self, call_id: str | None, arguments: dict[str, Json]) -> None:
        if (call := self.open.get(call_id or "")) and call.shown_to_hooks is None:
            call.shown_to_hooks = copied(arguments)

    def ended(self, call_id: str) -> None:
        """Note that a call has a result. If Claude Code denied it, it will never arrive."""
        if call := self.open.get(call_id):
            call.batch.strike(call_id)

    def close(self, shown: ToolResult) -> ToolResult:
        """The result for the model. Claude Code's own copy is cut short if it is long."""
        call = self.open.pop(shown.call_id, None)
        if call is None or call.outcome is None or call.result_replaced:
            return shown
        return shown.model_copy(update={"text": call.outcome.text, "files": call.outcome.files})

    async def _list(self, _context: object, _params: object) -> ListToolsResult:
        # With this hint it sends a reply's calls all at once, and the ledger decides which of
        # them run together. The ledger also checks their arguments.
        terms = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        return ListToolsResult(
            tools=[ListedTool.model_validate({"name": name, **terms}) for name in self.tools]
        )

    async def _call(self, _context: object, params: CallToolRequestParams) -> CallToolResult:
        try:
            call = self.open[str(dict(params.meta or {})[private.CALL_ID])]
            tool = self.tools[params.name]
            arguments = call.arguments_after_hooks(params.arguments or {}, tool)
            await call.batch.gather(call.asked.id)
            if call.batch.stopped:
                return CallToolResult(content=[TextContent(text=NOT_RUN)], is_error=True)
            call.outcome = await self._calls.tool(
                call.asked.model_copy(update={"arguments": arguments}),
                partial(_run, tool.function) if tool.function else None,
                needs_approval=call.needs_approval,
            )
        except asyncio.CancelledError:
            if cast(asyncio.Task[Any], asyncio.current_task()).cancelling():
                raise
            # The worker has let go of the loop. Raised here, this would crash the server.
            self._fail(ConnectionAbortedError("The run no longer waits for the call."))
            return CallToolResult(content=[TextContent(text=NOT_RUN)], is_error=True)
        except Exception as error:
            self._fail(error)  # or the server would make a result of it, and the loop would go on
            raise
        return CallToolResult(
            content=[TextContent(text=call.outcome.text)], is_error=call.outcome.error is not None
        )


class _Batch:
    """A reply's calls. They arrive in any order, and go to the ledger together, in the reply's."""

    def __init__(self, call_ids: Iterable[str]) -> None:
        self._released = {call_id: asyncio.Event() for call_id in call_ids}
        self._missing = set(self._released)
        self.stopped = False
        """Whether a hook stopped the agent as it was asked about one of them. Then none runs."""

    async def gather(self, call_id: str) -> None:
        asyncio.get_running_loop().call_soon(self.strike, call_id)  # so the last one waits too
        await self._released[call_id].wait()

    def strike(self, call_id: str) -> None:
        self._missing.discard(call_id)
        if not self._missing:
            for event in self._released.values():
                event.set()


@dataclass
class OpenCall:
    asked: ToolCall
    batch: _Batch
    needs_approval: bool = False
    outcome: CallOutcome | None = None
    result_replaced: bool = False
    """Whether a hook gave the model something else."""
    shown_to_hooks: dict[str, Json] | None = None

    def arguments_after_hooks(self, given: dict[str, Json], tool: Tool) -> dict[str, Json]:
        """The model's, with the hooks' changes alone.

        Claude Code makes changes of its own: it rounds large integers, and trims an edit's lines.
        """
        ours = {theirs: ours for ours, theirs in tool.renamed.items()}
        after = _renamed(given, ours)
        before = after if self.shown_to_hooks is None else _renamed(self.shown_to_hooks, ours)
        removed = before.keys() - after.keys()
        kept = {key: old for key, old in self.asked.arguments.items() if key not in removed}
        return kept | {key: new for key, new in after.items() if (key, new) not in before.items()}


def _own_tools(definitions: Sequence[ToolDefinition]) -> dict[str, Tool]:
    """The Agent's own tools, with those of its first sandbox under the built-in names."""
    tools = {each.name: Tool(each) for each in definitions}
    for prefix in [name.removesuffix("shell") for name in tools]:
        if all(prefix + ours in tools for ours, _ in STAND_INS.values()):
            for theirs, (ours, renamed) in STAND_INS.items():
                tools[theirs] = Tool(tools.pop(prefix + ours).definition, renamed=renamed)
            break
    return tools


def _is_withheld(options: ClaudeAgentOptions, name: str, tool: Tool) -> bool:
    """Whether the options forbid it by either name, or list built-in tools and leave it out."""
    listed = options.tools if isinstance(options.tools, list) else ()
    wanted = {MACHINE_TOOLS[each] for each in listed if each in MACHINE_TOOLS}
    if wanted and name in STAND_INS.keys() - wanted:
        return True
    return any(named_by(options.disallowed_tools, each) for each in (name, tool.definition.name))


def _renamed(arguments: Mapping[str, Json], names: Mapping[str, str]) -> dict[str, Json]:
    return {names.get(name, name): value for name, value in arguments.items()}


async def _run(function: SdkMcpTool[Any], arguments: dict[str, Json]) -> Any:
    returned: Any = await function.handler(arguments)
    if not (isinstance(returned, dict) and returned.keys() & {"content", "is_error"}):
        return returned  # such as a wait
    parts = [_content(block) for block in returned.get("content", ())]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if returned.get("is_error"):
        raise PartlyDone(text or "The tool gave no reason.")
    files = [part for part in parts if isinstance(part, Attachment)]
    return [*[text] * bool(text), *files] if files else text


def _content(block: Mapping[str, Any]) -> str | Attachment:
    match block:
        case {"type": "text", "text": text} | {"resource": {"text": text}}:
            return str(text)
        case {"type": "image", "data": data} | {"resource": {"blob": data}}:
            return Attachment(base64.b64decode(data))
        case {"type": "resource_link"}:
            return "\n".join(
                str(block[key]) for key in ("name", "uri", "description") if key in block
            )
    return f"[Not shown: content of type {block.get('type')}]"
