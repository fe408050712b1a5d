"""Stand-ins for an agent's tools and handoffs, which put each call through the ledger."""

import copy
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, get_type_hints

from agents import Agent, FunctionTool, Handoff, RunContextWrapper, Tool
from agents.tool_context import ToolContext
from pydantic import TypeAdapter

from roundsman.authoring.port import CallOutcome, Calls, Noted, current_tool
from roundsman.core.log.transcript import MAIN, ToolCall, ToolDefinition
from roundsman.core.values import Json, as_text
from roundsman.harnesses.openai_agents import private
from roundsman.harnesses.openai_agents.items import Failed, Unsendable, attachment_of, text_of
from roundsman.harnesses.openai_agents.model import PortModel
from roundsman.harnesses.openai_agents.refusals import why_refused
from roundsman.harnesses.openai_agents.scopes import Scope, current_scope, entered


async def hosted_tools(
    calls: Calls, scope: Scope, agent: Agent[Any], context: RunContextWrapper[Any]
) -> list[Tool]:
    """The tools of an agent's next turn."""
    for server in agent.mcp_servers:
        if getattr(server, "session", True) is None:
            raise calls.refuse(
                f"{agent.name} has an MCP server that is not connected. Give the Roundsman agent "
                "lifespan=MCPServerManager(servers, strict=True)."
            )
    tools: list[Any] = await agent.get_all_tools(context)
    if why := why_refused(agent, tools):
        raise calls.refuse(why)
    if twice := {tool.name for tool in tools} & {tool.name for tool in scope.own_tools}:
        raise calls.refuse(
            f"{agent.name} and the Roundsman agent both have a tool {min(twice)}. Rename one."
        )
    assert scope.model is not None
    own_tools = scope.own_tools if scope.model.scope == MAIN else ()
    return [
        *(_stand_in(calls, scope.model, tool) for tool in tools),
        *(_own_tool(calls, scope.model, tool) for tool in own_tools),
    ]


def _stand_in(calls: Calls, model: PortModel, tool: FunctionTool) -> FunctionTool:
    async def invoke(context: ToolContext[Any], written: str) -> Any:
        call = model.transcript.calls[context.tool_call_id]
        flagged = await private.needs_approval(tool, context, written)
        if private.agent_of(tool) is not None:
            return await _delegate(calls, tool, context, call, flagged)

        async def body(arguments: dict[str, Json]) -> Any:
            with entered(current_scope().child("body")):
                return _loggable(await private.invoke(tool, context, as_text(arguments)))

        outcome = await calls.tool(call, body, needs_approval=flagged)
        return _output(model, outcome, getattr(tool, "__wrapped__", None))

    return FunctionTool(
        tool.name,
        tool.description,
        tool.params_json_schema,
        invoke,
        strict_json_schema=False,
        tool_input_guardrails=tool.tool_input_guardrails,
        tool_output_guardrails=tool.tool_output_guardrails,
        custom_data_extractor=tool.custom_data_extractor,
    )


def _own_tool(calls: Calls, model: PortModel, tool: ToolDefinition) -> FunctionTool:
    async def invoke(context: ToolContext[Any], written: str) -> Any:
        outcome = await calls.tool(model.transcript.calls[context.tool_call_id])
        return _output(model, replace(outcome, result=as_text(outcome.result)))

    return FunctionTool(tool.name, tool.description, tool.parameters, invoke, False)


async def _delegate(
    calls: Calls, tool: FunctionTool, context: ToolContext[Any], call: ToolCall, flagged: bool
) -> Any:
    """Run an `as_tool` agent as a part of the loop, so that each of its calls is an action."""
    written = context.tool_arguments
    if flagged or tool.name in current_scope().ruled:

        async def allow(arguments: dict[str, Json]) -> Noted:
            return Noted("The agent may start.", arguments)

        outcome = await calls.tool(call, allow, needs_approval=flagged)
        if outcome.error is not None:
            return Failed(outcome.error)
        written = as_text(outcome.note)
    try:
        return await private.invoke(tool, context, written)
    except Exception as error:
        # Within a body, the error may be a write's, whose outcome is then unknown.
        if current_tool.get() is not None or not (explain := private.failure_function(tool)):
            raise
        told = explain(context, error)
        return Failed(await told if inspect.isawaitable(told) else told)


class _NotHandedOff(Exception):
    """The call of a handoff's `on_handoff` was refused, or failed."""


def hosted_handoff(calls: Calls, scope: Scope, handoff: Handoff) -> Handoff:
    """A handoff is an action if it has an `on_handoff`, which may have effects, or has rules."""
    target, model = private.target(handoff), scope.model
    if target is None or not (private.has_callback(handoff) or handoff.tool_name in scope.ruled):
        return handoff
    assert model is not None

    async def invoke(context: RunContextWrapper[Any], written: str) -> Any:
        async def body(arguments: dict[str, Json]) -> str:
            private.check_input(handoff, as_text(arguments))
            with entered(scope.child("on_handoff")):
                await handoff.on_invoke_handoff(context, as_text(arguments))
            return f"Handed off to {target.name}."

        call = next(
            call for call in model.transcript.last_turn.calls if call.name == handoff.tool_name
        )
        if (error := (await calls.tool(call, body)).error) is not None:
            raise _NotHandedOff(error)
        return target

    stand_in = copy.copy(handoff)
    stand_in.on_invoke_handoff, stand_in.failure_error_function = invoke, _tell_why_not
    return stand_in


def _tell_why_not(context: RunContextWrapper[Any], error: Exception) -> str:
    if not isinstance(error, _NotHandedOff):
        raise error
    return Failed(error)


def _loggable(output: Any) -> Any:
    """A tool's output, with the SDK's own parts as text and attachments."""
    if (parts := private.output_parts(output)) is None:
        return output
    values: list[Any] = []
    for part in parts:
        try:
            values.append(attachment_of(part) if (text := text_of(part)) is None else text)
        except Unsendable as error:
            values.append(f"[The tool returned {error}, which cannot be shown.]")
    return values[0] if len(values) == 1 else values


def _output(model: PortModel, outcome: CallOutcome, function: Any = None) -> Any:
    """What the SDK is given as a tool's output. Hooks and guardrails expect the declared type."""
    if outcome.error is not None:
        return Failed(outcome.error)
    if outcome.files:
        files = map(model.transcript.part_of, outcome.files)
        return [{"type": "text", "text": outcome.text}, *files]
    value = outcome.result
    with suppress(Exception):  # it is not of that type, or was cut, masked or supplied by a person
        returned = _returned_type(function)
        typed = returned.validate_python(value, by_name=True)
        if returned.dump_python(typed, mode="json") == value:
            value = typed
    # Data that only looks like the SDK's own parts, such as a signal's payload, stays data.
    return value if private.output_parts(value) is None else outcome.text


@lru_cache(maxsize=1024)
def _returned_type(function: Callable[..., Any] | None) -> TypeAdapter[Any]:
    with suppress(Exception):
        return TypeAdapter(get_type_hints(function)["return"])
    return TypeAdapter(Any)
