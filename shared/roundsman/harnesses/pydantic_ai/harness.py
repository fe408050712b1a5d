"""The harness, and the options that tie any Pydantic AI run inside it to the port."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, NoReturn

import pydantic_ai
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.messages import ModelMessage
from pydantic_ai.usage import UsageLimits

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import Port, current_tool, numbered
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import MAIN, UserText
from roundsman.harnesses.pydantic_ai import internals
from roundsman.harnesses.pydantic_ai.capabilities import Inner, Outer
from roundsman.harnesses.pydantic_ai.messages import as_history, as_prompt
from roundsman.harnesses.pydantic_ai.model import PortModel
from roundsman.harnesses.pydantic_ai.tools import own_toolset
from roundsman.toolsets.mcp import ToolRules

_PROMPT_HOOKS = ("before_run", "wrap_run", "before_model_request", "wrap_model_request")

_scopes_begun: ContextVar[Counter[str]] = ContextVar("scopes_begun")
"""How many nested runs of each name the hosted loop has started."""


class PydanticAI(Framework):
    """Runs a `pydantic_ai.Agent` as it is. `deps` is a function from the run to its `deps`.

    `rules` go by tool name, as in `MCP`. A tool with no rule is "unsafe".
    """

    name = "Pydantic AI"

    def __init__(
        self,
        agent: AbstractAgent[Any, Any],
        *,
        deps: Callable[[Any], Any] | None = None,
        rules: Mapping[str, ToolRules] | None = None,
    ) -> None:
        if not isinstance(agent, AbstractAgent):
            raise SetupError(f"PydanticAI takes a pydantic_ai.Agent, not {type(agent).__name__}.")
        super().__init__(rules=rules, dependencies=deps)
        self.agent = agent
        self.guards_input = any(map(_may_check_prompts, internals.added_capabilities(agent)))

    def load(self) -> None:
        pydantic_ai.BANNER_ENABLED = False  # the banner also starts its check for new versions
        internals.intercept(_nested_options, _direct_model)

    async def run(self, port: Port) -> NoReturn:
        _scopes_begun.set(Counter())
        options = _hosted_options(
            PortModel(MAIN, self.agent.model),
            deps=await port.dependencies(),
            toolsets=[own_toolset(port.own_tools)] if port.own_tools else None,
            # Pydantic AI takes a history to hold the system prompt already.
            capabilities=[ReinjectSystemPrompt()] if port.history else None,
            conversation_id=port.run_id,
            infer_name=False,
        )
        prompt, history, numbers = port.prompt, as_history(port.history), itertools.count(1)
        while True:
            run_id = f"{port.run_id}-{next(numbers)}"
            try:
                output, history = await self._answer(prompt, history, run_id, options)
            except pydantic_ai.UnexpectedModelBehavior as error:
                prompt = await port.gave_up(error)
            else:
                prompt = await port.answer(output)

    async def _answer(
        self, prompt: UserText, history: list[ModelMessage], run_id: str, options: dict[str, Any]
    ) -> tuple[Any, list[ModelMessage]]:
        with pydantic_ai.capture_run_messages() as so_far:
            try:
                result = await self.agent.run(
                    as_prompt(prompt), message_history=history, run_id=run_id, **options
                )
            except pydantic_ai.UnexpectedModelBehavior:
                if not _ends_in_a_broken_reply(so_far, run_id):
                    raise
                # The run rejects such an answer, and retries with the history kept.
                return None, list(so_far)
        return result.output, result.all_messages()


def _ends_in_a_broken_reply(messages: list[ModelMessage], run_id: str) -> bool:
    """Whether this run's last reply has no calls, and was cut off or refused."""
    replies = [each for each in messages if each.kind == "response" and each.run_id == run_id]
    return bool(replies) and replies[-1].finish_reason != "stop" and not replies[-1].tool_calls


def _may_check_prompts(capability: AbstractCapability[Any]) -> bool:
    kind = type(capability)
    return any(
        getattr(kind, hook) is not getattr(AbstractCapability, hook) for hook in _PROMPT_HOOKS
    )


def _hosted_options(model: PortModel, /, **options: Any) -> dict[str, Any]:
    inner = Inner(model)
    return options | {
        "model": model,
        "capabilities": [*(options.get("capabilities") or ()), Outer(inner), inner],
        "usage_limits": options.get("usage_limits") or UsageLimits(request_limit=None),
    }


def _nested_options(agent: AbstractAgent[Any, Any], options: dict[str, Any]) -> dict[str, Any]:
    if any(isinstance(each, Inner) for each in options.get("capabilities") or ()):
        return options  # the hosted agent's own run
    model = PortModel(_new_scope(agent.name or "agent"), options.get("model") or agent.model)
    return _hosted_options(model, **options)


def _direct_model(named: object) -> PortModel:
    return PortModel(_new_scope("direct"), named)


def _new_scope(name: str) -> str:
    """A name for a nested conversation."""
    if current_tool.get() is not None:
        return f"{name} in a tool"  # a replay skips bodies, so they must not move the count
    if call_id := internals.hooked_call_id():
        name = f"{name} for {call_id}"  # the hooks of parallel calls run in any order
    return numbered(name, _scopes_begun.get())
