"""The harness, and the terms on which every `Runner` call of a hosted run is made."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from agents import (
    Agent,
    InputGuardrailTripwireTriggered,
    ModelBehaviorError,
    ModelSettings,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    RunHooks,
    Runner,
    ToolInputGuardrailTripwireTriggered,
    ToolOutputGuardrailTripwireTriggered,
)
from agents.lifecycle import RunHooksBase

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import Calls, Port, current_tool
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import MAIN
from roundsman.harnesses.openai_agents import private, tools
from roundsman.harnesses.openai_agents.model import PortModel
from roundsman.harnesses.openai_agents.refusals import reachable, why_refused
from roundsman.harnesses.openai_agents.scopes import Scope, entered
from roundsman.toolsets.mcp import ToolRules

_SERVER_STATE = ("previous_response_id", "auto_previous_response_id", "conversation_id")
_NO_TIME_OUT = ModelSettings(timeout=1e9)
"""A reply may wait for a person, or for a provider to recover. The run's own limits apply."""


class OpenAIAgents(Framework):
    """Runs an `agents.Agent`, with its handoffs, guardrails and nested agents.

    `context` makes the SDK's context from the run. `rules` go by the names that the model sees.
    `run_config` and `hooks` are those of `Runner.run`.
    """

    name = "OpenAI Agents SDK"

    def __init__(
        self,
        agent: Agent[Any],
        *,
        context: Callable[[Any], Any] | None = None,
        rules: Mapping[str, ToolRules] | None = None,
        run_config: RunConfig | None = None,
        hooks: RunHooks[Any] | None = None,
    ) -> None:
        super().__init__(rules=rules, dependencies=context)
        if not isinstance(agent, Agent):
            given = f"{type(agent).__module__}.{type(agent).__qualname__}"
            raise SetupError(f"OpenAIAgents needs an agents.Agent, not a {given}.")
        if not isinstance(run_config, RunConfig | None):
            raise SetupError("OpenAIAgents: run_config must be an agents.RunConfig.")
        if not isinstance(hooks, RunHooksBase | None):
            raise SetupError("OpenAIAgents: hooks must be an agents.RunHooks.")
        self.agent, self._config, self._hooks = agent, run_config or RunConfig(), hooks
        self.load()

    def load(self) -> None:
        """Look at the agents again, since handoffs that form a cycle are added late."""
        agents = reachable(self.agent)
        for agent in agents:
            if why := why_refused(agent, agent.tools):
                raise SetupError(f"OpenAIAgents: {why}")
        self.guards_input = bool(self._config.input_guardrails) or any(
            agent.input_guardrails for agent in agents
        )

    async def run(self, port: Port) -> NoReturn:
        context = await port.dependencies()
        model = PortModel(port, MAIN)
        scope = Scope(model=model, own_tools=port.own_tools, ruled=self.rules)
        config = replace(self._config, model=model)
        agent, prompt = self.agent, port.prompt
        history = [model.transcript.item_of(message) for message in port.history]
        while True:
            given = [*history, model.transcript.item_of(prompt)]
            try:
                with entered(scope.next_prompt()):
                    result = await Runner.run(
                        agent,
                        given if history or prompt.files else prompt.text,
                        context=context,
                        max_turns=None,
                        hooks=self._hooks,
                        run_config=config,
                    )
            except InputGuardrailTripwireTriggered as trip:
                prompt = await port.tripped(_why(trip))  # the prompt stays out of the history
            except (
                OutputGuardrailTripwireTriggered,
                ToolInputGuardrailTripwireTriggered,
                ToolOutputGuardrailTripwireTriggered,
            ) as trip:
                history = given
                prompt = await port.tripped(_why(trip))
            except ModelBehaviorError as error:
                prompt = await port.gave_up(error)
            else:
                agent, history = result.last_agent, result.to_input_list(mode="normalized")
                output, result = result.final_output, None  # type: ignore[assignment]
                prompt = await port.answer(output)


def _why(trip: Any) -> str:
    result = getattr(trip, "guardrail_result", trip)
    said = "." if result.output.output_info is None else f" ({result.output.output_info})."
    return f"{result.guardrail.get_name()}{said}"


def _hosted(
    calls: Calls, scope: Scope, agent: Agent[Any], config: RunConfig, options: dict[str, Any]
) -> tuple[Scope, Agent[Any], RunConfig]:
    """The scope, the agent and the config with which a call of `Runner` is really made."""
    if kept := next((name for name in _SERVER_STATE if options.get(name)), None):
        raise calls.refuse(
            f"{agent.name} is run with {kept}, so its history is at OpenAI, where its cost "
            "cannot be bounded. Pass the history as input."
        )
    if options.get("session") is not None and current_tool.get() is None:
        raise calls.refuse(
            f"{agent.name} is run with a session, to which each replay would write again. "
            "Run it inside a function tool, or with no session."
        )
    if config.sandbox is not None:
        raise calls.refuse("RunConfig.sandbox cannot be replayed. Use Roundsman's Sandbox().")
    if scope.model is None or config.model is not scope.model:
        scope = scope.child(agent.name)
        scope.model = PortModel(calls, scope.path)
    config = replace(
        config,
        model=scope.model,
        model_settings=(config.model_settings or ModelSettings()).resolve(_NO_TIME_OUT),
        input_guardrails=_blocking(config.input_guardrails or []),
        tool_not_found_behavior="return_error_to_model",
        tracing_disabled=True,
    )
    if any(guardrail.run_in_parallel for guardrail in agent.input_guardrails):
        agent = copy.copy(agent)
        agent.input_guardrails = _blocking(agent.input_guardrails)
    return scope, agent, config


def _blocking(guardrails: list[Any]) -> list[Any]:
    """Copies that the SDK waits for, so that nothing is paid or done for a prompt that fails."""
    return [replace(guardrail, run_in_parallel=False) for guardrail in guardrails]


private.patch(run=_hosted, tools=tools.hosted_tools, handoff=tools.hosted_handoff)
