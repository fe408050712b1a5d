"""The model that every agent of a hosted run is given, whichever it names."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from agents import (
    AgentOutputSchemaBase,
    Handoff,
    Model,
    ModelBehaviorError,
    ModelResponse,
    ModelSettings,
    ModelTracing,
    TResponseInputItem,
    Usage,
)
from agents.items import TResponseStreamEvent
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseTextDeltaEvent,
    ResponseUsage,
)
from openai.types.responses.response_usage import InputTokensDetails, OutputTokensDetails

from roundsman.authoring.port import Calls, ModelReply, ModelRequest
from roundsman.core.errors import Rejected
from roundsman.core.log.transcript import MAIN, Controls, ToolDefinition, UserText
from roundsman.harnesses.openai_agents import private
from roundsman.harnesses.openai_agents.items import Transcript, Unsendable

OUTPUT_RETRIES = 2


class PortModel(Model):
    """Asks the run's own model, in one scope."""

    def __init__(self, calls: Calls, scope: str) -> None:
        self.transcript = Transcript()
        self._calls, self.scope = calls, scope

    async def get_response(
        self,
        system_instructions: str | None,
        input: str | list[TResponseInputItem],
        model_settings: ModelSettings,
        tools: list[Any],
        output_schema: AgentOutputSchemaBase | None,
        handoffs: list[Handoff],
        tracing: ModelTracing,
        **server_state: Any,
    ) -> ModelResponse:
        transcript = self.transcript
        try:
            transcript.read(
                [{"role": "user", "content": input}] if isinstance(input, str) else input
            )
        except (Unsendable, Rejected) as error:
            raise self._calls.refuse(
                f"The model cannot be sent this: {str(error).rstrip('.')}. "
                "Pass text, or an image or a PDF as a data URL."
            ) from None
        request = ModelRequest(
            instructions="\n\n".join(filter(None, [system_instructions, *transcript.instructions])),
            messages=transcript.messages,
            tools=[
                *(_defined(t.name, t.description, t.params_json_schema) for t in tools),
                *(_defined(h.tool_name, h.tool_description, h.input_json_schema) for h in handoffs),
            ],
            internal_tools=[h.tool_name for h in handoffs if private.target(h) is None],
            controls=_controls(model_settings, output_schema),
            scope=self.scope,
        )
        reply = await self._ask(request, output_schema)
        transcript.last_turn, used = reply.turn, reply.usage
        usage = Usage(
            requests=1,
            input_tokens=used.input_tokens,
            input_tokens_details=InputTokensDetails(
                cached_tokens=used.cache_read_tokens, cache_write_tokens=used.cache_write_tokens
            ),
            output_tokens=used.output_tokens,
            output_tokens_details=OutputTokensDetails(reasoning_tokens=used.reasoning_tokens),
            total_tokens=used.input_tokens + used.output_tokens,
        )
        return ModelResponse(transcript.output_of(reply.turn), usage, response_id=None)

    async def stream_response(
        self, *args: Any, **kwargs: Any
    ) -> AsyncIterator[TResponseStreamEvent]:
        """A reply is stored before the loop sees it, so its text comes in one piece."""
        response = await self.get_response(*args, **kwargs)
        if answer := self.transcript.last_turn.answer:
            yield ResponseTextDeltaEvent(
                type="response.output_text.delta",
                delta=answer,
                item_id=FAKE_RESPONSES_ID,
                output_index=0,
                content_index=0,
                logprobs=[],
                sequence_number=0,
            )
        usage = ResponseUsage.model_validate(response.usage, from_attributes=True)
        whole = Response.construct(id=FAKE_RESPONSES_ID, output=response.output, usage=usage)
        yield ResponseCompletedEvent(type="response.completed", response=whole, sequence_number=1)

    async def _ask(self, request: ModelRequest, output: AgentOutputSchemaBase | None) -> ModelReply:
        """The SDK counts on OpenAI to enforce an `output_type`. Other models may need telling."""
        reply = await self._calls.model(request)
        for _ in range(OUTPUT_RETRIES if output and not output.is_plain_text() else 0):
            if reply.turn.calls or not (fault := private.output_fault(output, reply.turn.answer)):
                break
            told = UserText(text=f"That does not fit the schema: {fault}. Send the JSON again.")
            request = replace(request, messages=[*request.messages, reply.turn, told])
            again = await self._calls.model(request)
            reply = replace(again, usage=reply.usage + again.usage)
        if self.scope != MAIN and reply.turn.finish != "whole" and not reply.turn.calls:
            raise ModelBehaviorError(f"The reply for {self.scope} is incomplete.")
        return reply


def _defined(name: str, description: str, schema: dict[str, Any]) -> ToolDefinition:
    """For OpenAI's strict mode, the SDK lists even a parameter with a default as required."""
    properties = schema.get("properties", {})
    optional = [
        key for key, each in properties.items() if isinstance(each, dict) and "default" in each
    ]
    if optional:
        schema = schema | {"required": [k for k in schema.get("required", ()) if k not in optional]}
    return ToolDefinition(name=name, description=description, parameters=schema)


def _controls(settings: ModelSettings, output: AgentOutputSchemaBase | None) -> Controls:
    choice: Any = settings.tool_choice or "auto"
    names_tool = choice not in ("auto", "required", "none")
    return Controls(
        tool_choice="required" if names_tool else choice,
        tool=choice if names_tool else None,
        parallel_calls=settings.parallel_tool_calls is not False,
        output_schema=output.json_schema() if output and not output.is_plain_text() else None,
        max_output_tokens=settings.max_tokens,
        temperature=settings.temperature,
        top_p=settings.top_p,
    )
