"""The two capabilities that a hosted run is given: one outside the agent's own, and one inside."""

from dataclasses import dataclass, field
from typing import Any

import pydantic_ai as pai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import Model

from roundsman.harnesses.pydantic_ai.model import PortModel, hosted_calls
from roundsman.harnesses.pydantic_ai.tools import NO_EXTERNAL_CALLS, Context, LedgerToolset


@dataclass
class Inner(AbstractCapability[Any]):
    """It comes last, so the agent's own hooks may repair a call's arguments or deny it first."""

    model: PortModel
    written: dict[str, str | dict[str, Any]] = field(default_factory=dict)

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model | None:
        """Put the port's model back, if a hook, a fallback or an override has chosen another."""
        return None if model is self.model else self.model

    async def before_tool_validate(
        self, ctx: Context, *, call: pai.ToolCallPart, tool_def: pai.ToolDefinition, args: Any
    ) -> Any:
        self.written[call.tool_call_id] = args
        return args

    async def handle_deferred_tool_calls(
        self, ctx: Context, *, requests: pai.DeferredToolRequests
    ) -> pai.DeferredToolResults:
        """Let calls that wait for approval go on to the ledger, which then asks a person."""
        if requests.calls:
            raise hosted_calls().refuse(NO_EXTERNAL_CALLS.format(requests.calls[0].tool_name))
        return requests.build_results(approve_all=True)


@dataclass
class Outer(AbstractCapability[Any]):
    """It comes first, so the tools that other capabilities add pass the ledger too."""

    inner: Inner

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: pai.AbstractToolset[Any]) -> pai.AbstractToolset[Any]:
        return LedgerToolset(toolset, self.inner.written)
