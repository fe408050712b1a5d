"""Every private name of the SDK that we use, and every patch of it.

Outside a hosted run, each patch only calls what it replaced.
"""

import copy
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from typing import Any

import agents.tool
from agents import (
    Agent,
    FunctionTool,
    Handoff,
    InputGuardrail,
    ItemHelpers,
    ModelBehaviorError,
    OutputGuardrail,
    RunConfig,
    Tool,
)
from agents.handoffs import _invoke_handoff_with_redaction
from agents.mcp.util import MCPUtil
from agents.run import AgentRunner
from agents.run_internal import run_loop, tool_execution, turn_resolution
from agents.tool_context import ToolContext
from agents.tracing.provider import DefaultTraceProvider
from agents.util._approvals import evaluate_function_tool_approval
from pydantic import TypeAdapter, ValidationError

from roundsman.authoring.port import Calls, PartlyDone, current_calls
from roundsman.authoring.tools import ToolError
from roundsman.core.errors import in_one_line
from roundsman.harnesses.openai_agents.items import Failed, Item
from roundsman.harnesses.openai_agents.scopes import Scope, current_scope, entered

failure_function = agents.tool.resolve_function_tool_failure_error_function
"""As it was before the patch: what the author wants the model to be told of an exception."""


def agent_of(tool: Tool) -> Agent[Any] | None:
    """The agent behind a tool that `as_tool` made."""
    return getattr(tool, "_agent_instance", None)


def is_codex(tool: FunctionTool) -> bool:
    return tool._is_codex_tool


def target(handoff: Handoff) -> Any:
    """The agent that `handoff()` was given. A `Handoff` that was built directly names none."""
    return handoff._agent_ref and handoff._agent_ref()


def has_callback(handoff: Handoff) -> bool:
    return _made_with(handoff).get("on_handoff", True) is not None


def check_input(handoff: Handoff, written: str) -> None:
    """Raise `ToolError` if its `input_type` refuses the arguments."""
    if adapter := _made_with(handoff).get("type_adapter"):
        try:
            adapter.validate_json(written, strict=True)
        except ValidationError as error:
            raise ToolError(in_one_line(error)) from None


def _made_with(handoff: Handoff) -> Mapping[str, Any]:
    """The variables of `handoff()`, unless the user has replaced the function that it made."""
    invoke = handoff.on_invoke_handoff
    if isinstance(invoke, partial) and invoke.func is _invoke_handoff_with_redaction:
        return inspect.getclosurevars(invoke.args[0]).nonlocals
    return {}


async def needs_approval(tool: FunctionTool, context: ToolContext[Any], written: str) -> bool:
    verdict = await evaluate_function_tool_approval(tool, context, written, context.tool_call_id)
    return verdict.outcome == "require_approval"


async def invoke(tool: FunctionTool, context: ToolContext[Any], written: str) -> Any:
    """Run a tool. Arguments that it refuses raise `ToolError`, and a time-out raises too."""
    context = copy.copy(context)
    context.tool_arguments = written
    prepare = getattr(tool.on_invoke_tool, "prepare_arguments", None)
    if prepared := prepare and prepare(written, tool.name):
        # Validated apart, since a nested agent in the function could raise the same error.
        try:
            context._function_tool_arguments = prepared.owner(written, tool.name)
        except ModelBehaviorError as error:
            raise ToolError(error.message) from None
    if tool.timeout_seconds is not None:
        tool = copy.copy(tool)
        tool.timeout_behavior = "raise_exception"
    return await agents.tool.invoke_function_tool(
        function_tool=tool, context=context, arguments=written
    )


def output_parts(output: Any) -> list[Item] | None:
    """A tool's output as content parts, if it is made of `ToolOutputText` and the like."""
    parts: Any = ItemHelpers._convert_tool_output_as_structured(output)
    return None if parts is None else list(parts)


def output_fault(schema: Any, answer: str) -> str | None:
    """Why an answer does not fit an `output_type`. The SDK's own error leaves out the reason."""
    with suppress(ModelBehaviorError):
        schema.validate_json(answer)
        return None
    try:
        getattr(schema, "_type_adapter", TypeAdapter(Any)).validate_json(answer, strict=True)
    except ValidationError as error:
        return in_one_line(error)
    return "it is not valid"


def patch(
    *,
    run: Callable[..., tuple[Scope, Agent[Any], RunConfig]],
    tools: Callable[..., Awaitable[list[Tool]]],
    handoff: Callable[[Calls, Scope, Handoff], Handoff],
) -> None:
    """Put these functions between the SDK and whatever a hosted run asks of it."""

    # Not the public methods: Sentry binds those as it starts, which may be before we are imported.
    @_when_hosted(AgentRunner, "_run_impl")
    async def _run(
        calls: Calls, usual: Any, self: Any, agent: Any, *args: Any, **given: Any
    ) -> Any:
        scope, agent, config = run(calls, current_scope(), agent, given["run_config"], given)
        with entered(scope):
            return await usual(self, agent, *args, **given | {"run_config": config})

    @_when_hosted(AgentRunner, "_run_streamed_impl")
    def _stream(calls: Calls, usual: Any, self: Any, agent: Any, *args: Any) -> Any:
        input, config, steer, given = args
        scope, agent, config = run(calls, current_scope(), agent, config, given)
        with entered(scope):
            return usual(self, agent, input, config, steer, given)

    @_when_hosted(run_loop, "get_all_tools")
    def _tools(calls: Calls, usual: Any, agent: Any, context: Any) -> Any:
        return tools(calls, current_scope(), agent, context)

    @_when_hosted(run_loop, "get_handoffs")
    async def _handoffs(calls: Calls, usual: Any, *args: Any) -> Any:
        return [handoff(calls, current_scope(), each) for each in await usual(*args)]

    @_when_hosted(InputGuardrail, "run")
    @_when_hosted(OutputGuardrail, "run")
    async def _guardrail(calls: Calls, usual: Any, self: Any, *args: Any, **kwargs: Any) -> Any:
        with entered(current_scope().child(self.get_name())):
            return await usual(self, *args, **kwargs)

    @_when_hosted(tool_execution._FunctionToolBatchExecutor, "_run_single_tool")
    async def _call(calls: Calls, usual: Any, self: Any, **kwargs: Any) -> Any:
        with entered(current_scope().child(kwargs["tool_call"].call_id)):
            return await usual(self, **kwargs)

    @_when_hosted(agents.tool, "resolve_function_tool_failure_error_function")
    def _swallow_nothing(*args: Any) -> None:
        return None

    @_when_hosted(turn_resolution, "check_for_final_output_from_tools")
    def _no_failure_is_final(calls: Calls, usual: Any, agent: Any, results: Any, ctx: Any) -> Any:
        return usual(agent, [each for each in results if not isinstance(each.output, Failed)], ctx)

    @_when_hosted(MCPUtil, "_extract_custom_data")  # the last place that sees `isError`
    def _mcp_error(calls: Calls, usual: Any, *args: Any, **kwargs: Any) -> Any:
        if (result := kwargs["result"]).is_error:
            said = [block.text for block in result.content if block.type == "text"]
            raise PartlyDone("\n".join(said))
        return usual(*args, **kwargs)

    @_when_hosted(DefaultTraceProvider, "create_trace")  # for users' own `with trace(...)`
    def _no_trace(calls: Calls, usual: Any, self: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        return usual(self, name, disabled=True)


def _when_hosted(owner: Any, name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """In a hosted run, replace a function by one that also takes the `Calls` and the old one."""
    usual = getattr(owner, name)

    def replace(hosted: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(usual)
        def either(*args: Any, **kwargs: Any) -> Any:
            calls = current_calls.get()
            return (
                usual(*args, **kwargs) if calls is None else hosted(calls, usual, *args, **kwargs)
            )

        setattr(owner, name, staticmethod(either) if inspect.ismethod(usual) else either)
        return hosted

    return replace
