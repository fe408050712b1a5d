"""Decides which of a framework's `Controls` a request carries, and writes OpenAI's form of them.

Each is a wish: the framework checks the reply itself. So one that is refused is left out.
"""

from collections.abc import Sequence

from roundsman.core.log.transcript import Controls, ToolDefinition
from roundsman.core.values import Json
from roundsman_worker.models.adapters.quirks import Quirk, Quirks
from roundsman_worker.models.config import body_options, is_vendor_host
from roundsman_worker.models.errors import ProviderError
from roundsman_worker.models.interface import Request
from roundsman_worker.models.schemas.output import closed
from roundsman_worker.models.wordings import FILES_REJECTED, UNKNOWN_FIELD, UNSUPPORTED

_CONTROLS: dict[Quirk, str] = {
    "parallel_calls": r"parallel.tool",
    "tool_choice": r"tool.?choice",
    "output_schema": r"response.format|json.?schema|output.config|(text|output).format|grammar",
    "temperature": r"\btemperature\b",
    "top_p": r"\btop.?p\b",
    "stop": r"\bstop(.?sequences)?\b",
}
"""Each control that a server may refuse, and how its errors name it."""


def allowed_controls(request: Request, controls: Controls, quirks: Quirks) -> Controls:
    """The controls, less those that the server refuses or that make no sense in this request."""
    dropped: set[str] = {name for name in _CONTROLS if name in quirks}
    names = [tool.name for tool in request.tools]
    if not names:
        dropped |= {"tool_choice", "parallel_calls"}
    elif controls.tool_choice == "none":
        dropped.add("parallel_calls")
    elif controls.tool_choice == "required" or not _has_calls_beside_a_schema(request):
        dropped.add("output_schema")
    if "tool_choice" in dropped or controls.tool_choice != "required" or controls.tool not in names:
        dropped.add("tool")
    return Controls(**{name: value for name, value in controls if name not in dropped})


def _has_calls_beside_a_schema(request: Request) -> bool:
    """Other servers hold the whole reply to the schema, and so in silence rule out every call."""
    model = request.model
    if model.protocol == "anthropic" and model.cloud:
        return True
    return model.cloud == "azure" or is_vendor_host(model)


def offered_tools(request: Request, controls: Controls, quirks: Quirks) -> Sequence[ToolDefinition]:
    """The tools to send. Where a choice cannot be sent, it is made by leaving out the others.

    OpenAI's protocols can name a tool, but llama.cpp takes that form for `auto`.
    """
    if "tool_choice" in body_options(request.model):
        return request.tools
    is_refused = "tool_choice" in quirks
    if controls.tool_choice == "none" and is_refused:
        return ()
    if controls.tool_choice == "required" and (is_refused or request.model.protocol != "anthropic"):
        return [tool for tool in request.tools if tool.name == controls.tool] or request.tools
    return request.tools


def drop_control(error: ProviderError, sent: Controls, quirks: Quirks) -> bool:
    """Drop the control that the error names, or else all. Return whether any was sent."""
    unset = Controls()
    suspects = [name for name in _CONTROLS if getattr(sent, name) != getattr(unset, name)]
    for name in suspects:
        if error.mentions(_CONTROLS[name]):
            # One agent's odd value or schema says nothing of the next agent's.
            lasts = name != "output_schema" and error.mentions(UNKNOWN_FIELD, UNSUPPORTED)
            return quirks.assume(name, lasts=lasts)
    if error.mentions(FILES_REJECTED):
        return False
    for name in suspects:
        quirks.assume(name, lasts=False)
    return bool(suspects)


def openai_controls(controls: Controls) -> dict[str, Json]:
    """The fields that Responses and Chat Completions have in common."""
    return {
        "tool_choice": None if controls.tool_choice == "auto" else controls.tool_choice,
        "parallel_tool_calls": None if controls.parallel_calls else False,
        "temperature": controls.temperature,
        "top_p": controls.top_p,
    }


def openai_schema(controls: Controls) -> dict[str, Json] | None:
    if not (schema := controls.output_schema) or schema.get("type") != "object":
        return None
    strict = closed(schema, all_required=True)
    return {"name": "reply", "schema": strict or schema, "strict": bool(strict)}
