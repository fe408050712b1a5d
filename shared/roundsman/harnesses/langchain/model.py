"""The chat model that stands in for each of the user's, and asks the run."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, Self

from langchain.agents import middleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

from roundsman.authoring.port import ModelRequest
from roundsman.core.errors import Rejected
from roundsman.core.log.transcript import MAIN, Controls, ToolDefinition
from roundsman.harnesses.langchain.messages import Transcript
from roundsman.harnesses.langchain.session import calls, here, in_body
from roundsman.harnesses.langchain.threads import wait_for
from roundsman.harnesses.langchain.tools import call_own_tool, is_own_tool

PORTABLE = ("temperature", "top_p", "max_tokens", "stop", "stop_sequences")
PROVIDER_RUN = ("web_search_options", "mcp_servers", "previous_response_id", "conversation")

AgentCall = Callable[[middleware.ModelRequest[Any]], Awaitable[middleware.ModelResponse[Any]]]


class HostedModel(BaseChatModel):
    """It sends each call to the model of the Roundsman agent."""

    model_name: str = ""
    """That of the model which it replaces. With `profile`, it picks the output strategy."""
    settings: dict[str, Any]
    is_main: bool = False

    @classmethod
    def replacing(cls, model: Any, *, is_main: bool = False) -> Self:
        bound: dict[str, Any] = {}
        while isinstance(model, RunnableBinding):
            model, bound = model.bound, {**model.kwargs, **bound}
        fields = vars(model)
        settings = {name: fields[name] for name in PORTABLE + PROVIDER_RUN if fields.get(name)}
        if fields.get("temperature") == 0:
            settings["temperature"] = 0
        return cls(
            model_name=str(fields.get("model_name") or fields.get("model") or ""),
            profile=fields.get("profile"),
            callbacks=fields.get("callbacks"),
            cache=False,  # a hit would not be in the log
            settings={**(fields.get("model_kwargs") or {}), **settings, **bound},
            is_main=is_main,
        )

    @property
    def _llm_type(self) -> str:
        return "roundsman"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=tools, **kwargs)

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return wait_for(self._agenerate(messages, *args, **kwargs))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        place = here()
        settings = {**self.settings, **kwargs, **({"stop": stop} if stop else {})}
        if unmetered := [name for name in PROVIDER_RUN if settings.get(name)]:
            raise calls().refuse(f"The provider acts on {unmetered[0]} unmetered. Remove it.")
        transcript = place.session.transcript if self.is_main else Transcript()
        system = list(takewhile(lambda each: isinstance(each, SystemMessage), messages))
        try:
            converted = [transcript.convert(each) for each in messages[len(system) :]]
        except Rejected as error:
            raise calls().refuse(f"A message cannot be sent. {error}") from None
        tools = [_definition(tool) for tool in settings.get("tools") or ()]
        if self.is_main:
            if taken := [tool.name for tool in tools if is_own_tool(tool.name)]:
                raise calls().refuse(f"The Roundsman agent also has a tool {taken[0]}. Rename one.")
            tools += place.session.own_tools
        reply = await calls().model(
            ModelRequest(
                instructions="\n\n".join(each.text for each in system),
                messages=converted,
                tools=tools,
                controls=_controls(settings),
                scope=MAIN if self.is_main else place.scope,
            )
        )
        message = transcript.add_reply(reply)
        _add_parsed(message, settings.get("response_format"))
        return ChatResult(generations=[ChatGeneration(message=message)])


def stand_in(model: BaseChatModel, kwargs: Mapping[str, Any]) -> BaseChatModel:
    """The model to use for a call that is not an agent's own, such as a middleware's."""
    if isinstance(model, HostedModel):
        return model
    for_output = "ls_structured_output_format" in kwargs or _controls(kwargs).tool
    if kwargs.get("tools") and not (for_output or in_body()):
        raise calls().refuse(
            f"{here().scope} gives a model tools, and their calls would not be logged. "
            "Use create_agent() for tools, or with_structured_output() for typed output."
        )
    return HostedModel.replacing(model)


async def call_for_agent(
    call: AgentCall, has_tools_node: bool, request: middleware.ModelRequest[Any]
) -> middleware.ModelResponse[Any]:
    """Make an agent's own call, after all its middleware, until the graph can take the reply.

    The graph would end at a reply whose calls are all broken, or if it has no node to run them.
    """
    request = request.override(model=HostedModel.replacing(request.model, is_main=here().is_main))
    earlier: list[Any] = []
    while True:
        response = await call(request.override(messages=[*request.messages, *earlier]))
        reply = response.result[0]
        assert isinstance(reply, AIMessage)
        results = [
            ToolMessage(f"The arguments are {bad['error']}", tool_call_id=bad["id"], status="error")
            for bad in reply.invalid_tool_calls
        ]
        if not has_tools_node:
            results += [await call_own_tool(c) for c in reply.tool_calls if is_own_tool(c["name"])]
        earlier += [*response.result, *results]
        left_to_graph = reply.tool_calls if has_tools_node else response.structured_response
        if left_to_graph or not results:
            return replace(response, result=earlier)


def _definition(tool: Any) -> ToolDefinition:
    kind = tool.get("type") if isinstance(tool, dict) else None
    try:
        function = convert_to_openai_tool(tool).get("function", tool if kind else None)
    except ValueError:
        function = None
    if function is None or kind not in (None, "function", "object"):
        raise calls().refuse(
            f"The tool {kind or getattr(tool, 'name', tool)} is the provider's own, so it would "
            "be neither metered nor logged. Use a function tool in its place."
        )
    return ToolDefinition(
        name=function["name"],
        description=function.get("description", ""),
        parameters=function.get("parameters") or {"type": "object", "properties": {}},
    )


def _controls(settings: Mapping[str, Any]) -> Controls:
    """Read the arguments that the providers' `bind_tools` and `with_structured_output` bind."""
    choice = settings.get("tool_choice") or "auto"
    parallel = settings.get("parallel_tool_calls") is not False
    if isinstance(choice, dict):
        parallel = parallel and not choice.get("disable_parallel_tool_use")
        named = choice.get("function") or choice.get("tool") or choice
        choice = named.get("name") or choice.get("type") or next(iter(choice))
    required = choice not in ("auto", "none")
    stop = settings.get("stop") or settings.get("stop_sequences") or ()
    return Controls(
        tool_choice="required" if required else choice,
        tool=choice if required and choice not in (True, "any", "required") else None,
        parallel_calls=parallel,
        output_schema=_output_schema(settings),
        max_output_tokens=settings.get("max_completion_tokens") or settings.get("max_tokens"),
        temperature=settings.get("temperature"),
        top_p=settings.get("top_p"),
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
    )


def _output_schema(settings: Mapping[str, Any]) -> dict[str, Any] | None:
    wanted = settings.get("response_format") or (settings.get("output_config") or {}).get("format")
    if isinstance(wanted, type) and issubclass(wanted, BaseModel):
        return wanted.model_json_schema()
    if not isinstance(wanted, dict) or wanted.get("type") == "text":
        return None
    schema: dict[str, Any] = wanted.get("json_schema", wanted).get("schema", {"type": "object"})
    return schema


def _add_parsed(message: AIMessage, wanted: Any) -> None:
    """langchain-openai's `with_structured_output` expects the model to have parsed its reply."""
    if isinstance(wanted, type) and issubclass(wanted, BaseModel) and not message.tool_calls:
        message.additional_kwargs["parsed"] = wanted.model_validate_json(message.text)
