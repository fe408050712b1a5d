"""A framework's tools, which a run learns of from the requests that offer them."""

import difflib
import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import Refused, current_calls
from roundsman.authoring.tools import Rules, Tool, ToolContext
from roundsman.core.log.transcript import ToolDefinition
from roundsman.core.values import Json, one_line
from roundsman_worker.tools.toolset import LoadedToolset

LOOP = "framework loop"
"""The source of that listing. No MCP server can have this name."""
MISSPELLING_LIKENESS = 0.8
BINDING_RULES = ("approval", "max_calls", "max_concurrency", "cost_usd")

_Rules = Mapping[str, Mapping[str, Any]]
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class _Attempting(Protocol):
    async def run_body(self, ctx: ToolContext, arguments: dict[str, Json]) -> Any: ...


class LoadedFramework(LoadedToolset):
    lists_as = LOOP

    def __init__(self, framework: Framework) -> None:
        self._rules = framework.rules

    def tools_from(self, listing: Json) -> Sequence[Tool[..., Any]]:
        from roundsman.authoring.schemas import CONTEXT, SchemaSignature  # jsonschema is slow

        async def function(**arguments: Any) -> Any:
            ctx = arguments.pop(CONTEXT)
            return await cast(_Attempting, current_calls.get()).run_body(ctx, arguments)

        vars(function)["runs_users_code"] = True
        tools = []
        for listed in map(ToolDefinition.model_validate, listing):
            options: dict[str, Any] = {"effect": "unsafe", **self._rules.get(listed.name, {})}
            signature = SchemaSignature(listed.description, listed.parameters, ToolContext)
            tools.append(Tool(function, Rules(name=listed.name, **options), signature))
        return tools


def binding_rule(rules: _Rules, tool: str) -> str | None:
    """A rule of the tool that holds only if each of its calls passes the ledger."""
    given = rules.get(tool, {})
    found = (name for name in BINDING_RULES if given.get(name) is not None)
    return next((name for name in found if given[name] or name == "max_calls"), None)


def extended(listing: Json, offered: Sequence[ToolDefinition], rules: _Rules) -> Json:
    """The listing with these tools in it. Raises `Refused` if one of them cannot be used."""
    from roundsman.authoring.schemas import schema_problem

    tools = {tool["name"]: tool for tool in listing}
    for tool in offered:
        name = one_line(tool.name, 100)
        if not _NAME.fullmatch(tool.name):
            raise Refused(f"Rename the tool {name!r}: use 1 to 64 letters, digits, - and _.")
        if problem := schema_problem(tool.parameters):
            raise Refused(f"The tool {name} cannot be used: {problem}.")
        tools[tool.name] = tool.model_dump()
    # A rule may be for an agent that has not spoken yet. But a slip would cost a tool its approval.
    for ruled in rules.keys() - tools.keys():
        unruled = {name.lower(): name for name in tools.keys() - rules.keys()}
        alike = difflib.get_close_matches(ruled.lower(), unruled, 1, MISSPELLING_LIKENESS)
        if binding_rule(rules, ruled):  # a toolset or a server may have given the tool a prefix
            prefixed = (name for name in unruled if name.endswith(f"_{ruled.lower()}"))
            alike += (name for name in prefixed if not name.startswith("transfer_to_"))
        for near in alike:
            raise Refused(
                f"The rules name {ruled}, but the tool is {unruled[near]}. Correct the name, or if "
                f"these are two tools, give {unruled[near]} a rule too."
            )
    return list(tools.values())
