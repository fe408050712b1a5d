"""The model that stands in for whichever one a hosted agent names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai import RunContext, UserError
from pydantic_ai.messages import FinishReason, ModelMessage, ModelResponse
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings
from pydantic_ai.usage import RequestUsage

from roundsman.authoring.port import Calls, ModelRequest, Refused, current_calls
from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import Controls, Finish, ToolDefinition
from roundsman.harnesses.pydantic_ai import internals
from roundsman.harnesses.pydantic_ai.messages import Converter, as_parts

_PROFILE = ModelProfile(supports_json_schema_output=True, supports_json_object_output=True)
_FINISH_REASONS: dict[Finish, FinishReason] = {
    "whole": "stop",
    "cut": "length",
    "refused": "content_filter",
    "lost_call": "error",
}


def hosted_calls() -> Calls:
    if (calls := current_calls.get()) is None:
        raise SetupError("This model belongs to a Roundsman run, and was called outside it.")
    return calls


class PortModel(Model):
    """Sends one conversation's requests to the port, with the settings of the model it replaces."""

    def __init__(self, scope: str, replaced: object) -> None:
        settings = replaced.settings if isinstance(replaced, Model) else None
        super().__init__(settings=settings, profile=_PROFILE)
        self._scope, self._converter = scope, Converter()
        self._plain: list[ModelMessage] = []
        """The last history, if preparing it changed nothing."""

    @property
    def model_name(self) -> str:
        return "roundsman"

    @property
    def system(self) -> str:
        return "roundsman"

    def prepare_messages(
        self,
        messages: list[ModelMessage],
        model_request_parameters: ModelRequestParameters | None = None,
    ) -> list[ModelMessage]:
        """While no message needs rewriting, look only at the new ones and the first.

        Pydantic AI goes over the whole history here, which is a third of a late turn's cost.
        """
        prepare, known = super().prepare_messages, len(self._plain)
        if known and messages[:known] == self._plain:
            news = [messages[0], *messages[known:]]
            if prepare(list(news), model_request_parameters) == news:
                self._plain = list(messages)
                return messages
        prepared = prepare(messages, model_request_parameters)
        self._plain = list(messages) if prepared == messages else []
        return prepared

    def prepare_request(
        self, model_settings: ModelSettings | None, model_request_parameters: ModelRequestParameters
    ) -> tuple[ModelSettings | None, ModelRequestParameters]:
        try:
            return super().prepare_request(model_settings, model_request_parameters)
        except UserError as error:
            raise hosted_calls().refuse(
                "The agent asks for something that the provider would run outside the ledger "
                f"and the budget. Pydantic AI says: {error}"
            ) from None

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        calls = hosted_calls()
        settings, parameters = self.prepare_request(model_settings, model_request_parameters)
        try:
            system, converted = self._converter.convert(messages)
        except Refused as refused:
            raise calls.refuse(str(refused)) from None
        system += [part.content for part in internals.instruction_parts(messages, parameters) or ()]
        tools, controls = _tools_and_controls(settings or {}, parameters)
        reply = await calls.model(
            ModelRequest(
                instructions="\n\n".join(filter(None, system)),
                messages=converted,
                tools=tools,
                internal_tools=[tool.name for tool in parameters.output_tools],
                controls=controls,
                scope=self._scope,
            )
        )
        usage = reply.usage
        return ModelResponse(
            as_parts(reply.turn),
            model_name=reply.model,
            finish_reason=_FINISH_REASONS[reply.turn.finish],
            usage=RequestUsage(
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cache_read_tokens=usage.cache_read_tokens,
                cache_write_tokens=usage.cache_write_tokens,
            ),
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        """The whole reply as events, once it is stored. Live text goes out as the run's events."""
        response = await self.request(messages, model_settings, model_request_parameters)
        _, parameters = self.prepare_request(model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=parameters, replay_events=True
        )


def _tools_and_controls(
    settings: ModelSettings, parameters: ModelRequestParameters
) -> tuple[list[ToolDefinition], Controls]:
    offered = parameters.declared_tool_defs
    choice = internals.resolve_tool_choice(settings, parameters)
    mode, allowed = (choice, set(offered)) if isinstance(choice, str) else choice
    is_forced = mode == "required" and len(allowed) == 1
    tools = [
        ToolDefinition(
            name=name, description=tool.description or "", parameters=tool.parameters_json_schema
        )
        for name, tool in offered.items()
        if is_forced or name in allowed
    ]
    output = parameters.output_object if parameters.output_mode == "native" else None
    return tools, Controls(
        tool_choice=mode,
        tool=min(allowed) if is_forced else None,
        parallel_calls=settings.get("parallel_tool_calls", True),
        output_schema=output.json_schema if output else None,
        max_output_tokens=settings.get("max_tokens"),
        temperature=settings.get("temperature"),
        top_p=settings.get("top_p"),
        stop=tuple(settings.get("stop_sequences", ())),
    )
