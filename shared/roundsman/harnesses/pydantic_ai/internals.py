"""Every private name of Pydantic AI that the adapter uses, and every patch that it makes.

The patches do nothing outside a hosted run.
"""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import cache, wraps
from typing import Any

from pydantic_ai import Agent, ModelRetry, RunContext, ToolFailed, direct
from pydantic_ai._run_context import get_current_run_context, guarding_tool_call
from pydantic_ai.agent import _AUTO_INJECT_CAPABILITY_TYPES, AbstractAgent
from pydantic_ai.capabilities.abstract import AbstractCapability, leaf_capabilities
from pydantic_ai.durable_exec._toolset import guard_run_context
from pydantic_ai.models import Model, _instruction_parts_of
from pydantic_ai.models._tool_choice import resolve_tool_choice

from roundsman.authoring.port import PartlyDone, ToldModel, current_calls

__all__ = ["resolve_tool_choice"]

Options = dict[str, Any]

instruction_parts = _instruction_parts_of


@cache
def intercept(
    options_for: Callable[[AbstractAgent[Any, Any], Options], Options],
    model_for: Callable[[object], Model],
) -> None:
    """Choose the options of each agent run, and the model of each `pydantic_ai.direct` request."""
    start_run, prepare_model = Agent.iter, direct._prepare_model

    @wraps(start_run)
    def start_hosted_run(agent: Agent[Any, Any], /, *prompt: Any, **options: Any) -> Any:
        if current_calls.get() is not None:
            options = options_for(agent, options)
        return start_run(agent, *prompt, **options)

    def prepare_hosted_model(model: Any, instrument: Any) -> Model:
        return prepare_model(model if current_calls.get() is None else model_for(model), instrument)

    Agent.iter = start_hosted_run  # type: ignore[method-assign, assignment]
    direct._prepare_model = prepare_hosted_model


def added_capabilities(agent: AbstractAgent[Any, Any]) -> list[AbstractCapability[Any]]:
    """An agent's capabilities, without those that every agent has."""
    every = leaf_capabilities(agent.root_capability)
    return [each for each in every if not isinstance(each, _AUTO_INJECT_CAPABILITY_TYPES)]


def hooked_call_id() -> str | None:
    """The id of the tool call whose hook or validator is running."""
    return ctx.tool_call_id if (ctx := get_current_run_context()) else None


@contextmanager
def guarded(ctx: RunContext[Any]) -> Iterator[RunContext[Any]]:
    """A context that refuses what a replay would lose with the tool's body, such as `enqueue`."""
    guard = guard_run_context(ctx, unit_noun="tool call", container_noun="run")
    with guarding_tool_call(guard):
        yield copy(guard)  # `submit_output` refuses only on a context that is not the guard itself


def meaning(told: ModelRetry | ToolFailed) -> BaseException:
    """What a message for the model stands for. Pydantic AI hides time-outs and MCP failures so."""
    *_, (frame, _) = traceback.walk_tb(told.__traceback__)
    match frame.f_globals["__name__"]:
        case "pydantic_ai.toolsets.function":
            return TimeoutError(told.message)
        case "pydantic_ai.mcp":
            cause = told.__cause__
            if cause is None or type(cause).__name__ == "ToolError":
                return PartlyDone(told.message)
            return cause
    return ToldModel(told.message, told)
