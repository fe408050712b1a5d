"""Passes a tool call through the run's ledger, and builds its result from what the log has."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from langchain.agents.middleware import ToolCallRequest
from langchain_core import messages
from langchain_core.messages import BaseMessage, ToolMessage
from langgraph.errors import GraphInterrupt
from langgraph.types import Command, Interrupt
from pydantic import WithJsonSchema
from pydantic_core import to_jsonable_python

from roundsman.authoring.port import CallOutcome, Noted, PartlyDone
from roundsman.authoring.waits import MAX_QUESTION_CHARS, Question
from roundsman.core.log.transcript import ToolCall
from roundsman.core.values import Json, as_text, digest
from roundsman.harnesses.langchain.messages import content_of, split_content
from roundsman.harnesses.langchain.notes import Notes, Unstorable
from roundsman.harnesses.langchain.session import calls, here, in_body

Invoke = Callable[[dict[str, Json], Sequence[Json]], Awaitable[tuple[Any, Any]]]
"""Runs a tool on its arguments and the answers to its interrupts.

It returns the function's own value, and the messages or commands that LangChain made of it.
"""


def is_own_tool(name: str) -> bool:
    place = here()
    return place.is_main and any(tool.name == name for tool in place.session.own_tools)


def is_flagged(request: ToolCallRequest) -> bool:
    """Whether the call needs approval. Middleware may have given it another id since."""
    return not here().session.flagged.isdisjoint(
        (request.tool_call["id"], request.runtime.tool_call_id)
    )


async def call_own_tool(call: messages.ToolCall, flagged: bool = False) -> ToolMessage:
    logged = _logged(call, call["name"])
    return _message(logged, await _once(logged, None, flagged))


async def call_tool(request: ToolCallRequest, invoke: Invoke) -> Any:
    assert request.tool is not None
    call = _logged(request.tool_call, request.tool.name)
    if in_body():
        return await _call_nested(call, invoke)
    notes = Notes(request.state["messages"])
    answers: list[Json] = []

    async def body(arguments: dict[str, Json]) -> Any:
        try:
            value, output = await invoke(arguments, answers)
        except GraphInterrupt as interrupted:
            _check_repeatable(call.name)
            return Noted(_question(interrupted.args[0][0]), {"interrupted": arguments})
        return _for_log(call, value, output, notes)

    while True:
        outcome = await _once(call, body, is_flagged(request) and not answers, answers)
        note = outcome.note if outcome.error is None and outcome.note else {}
        if "interrupted" not in note:
            break
        answers.append(outcome.result)
        call = call.model_copy(update={"arguments": note["interrupted"]})  # as they were allowed
    message = _message(call, outcome)
    try:
        if "unstorable" in note:
            raise Unstorable(note["unstorable"])
        message.artifact = notes.read(note.get("artifact"))
        return notes.read(note["output"], message) if "output" in note else message
    except Unstorable as error:
        raise calls().refuse(f"The result of {call.name} cannot be replayed: {error}") from None


async def _once(
    call: ToolCall, body: Any, flagged: bool, answers: Sequence[Json] = ()
) -> CallOutcome:
    """Middleware that passes a call on twice gets its one outcome twice."""
    place, key = here(), digest([call.id, call.name, call.arguments, len(answers)])
    if key not in place.outcomes:
        place.outcomes[key] = await calls().tool(call, body, needs_approval=flagged)
    return place.outcomes[key]


async def _call_nested(call: ToolCall, invoke: Invoke) -> Any:
    """The call of an agent inside a body is never replayed, so its output is used as it is."""

    async def body(arguments: dict[str, Json]) -> Noted:
        return Noted(*await invoke(arguments, ()))

    outcome = await calls().tool(call, body)
    return outcome.note or _message(call, outcome)


def _logged(call: messages.ToolCall, name: str) -> ToolCall:
    return ToolCall(id=call["id"] or "", name=name, arguments=to_jsonable_python(call["args"]))


def _message(call: ToolCall, outcome: CallOutcome) -> ToolMessage:
    return ToolMessage(
        content_of(outcome.text, outcome.files),
        name=call.name,
        tool_call_id=call.id,
        status="success" if outcome.error is None else "error",
    )


def _for_log(call: ToolCall, value: Any, output: Any, notes: Notes) -> Any:
    """The result that the model is shown, and a note of the artifact and the commands."""
    message = _result_in(output, call.id)
    if message is None:
        value = ""
    elif message is value or message is not output or _has_blocks(message):
        text, attachments = split_content(message)
        value = [text, *attachments] if attachments else text
        if message.status == "error" and message is output:
            raise PartlyDone(text)
    try:
        note = {} if message is output else {"output": notes.write(output, message)}
        if message is not None and message.artifact is not None:
            note["artifact"] = notes.write(message.artifact)
    except Unstorable as error:
        note = {"unstorable": str(error)}  # the call has had its effect, so it must be logged
    return Noted(value, note) if note else value


def _has_blocks(message: ToolMessage) -> bool:
    return isinstance(message.content, list) and any(isinstance(b, dict) for b in message.content)


def _result_in(output: Any, call_id: str) -> ToolMessage | None:
    match output:
        case ToolMessage(tool_call_id=found) if found == call_id:
            return output
        case Command(update={"messages": list() | BaseMessage() as inner}):
            return _result_in(inner, call_id)
        case list():
            return next(filter(None, (_result_in(each, call_id) for each in output)), None)
    return None


def _check_repeatable(name: str) -> None:
    rules = here().session.rules.get(name, {})
    if rules.get("effect") != "read" and not rules.get("repeatable"):
        raise calls().refuse(
            f"{name} called interrupt(), so it would start again after the answer. If it has no "
            'effect before that, give it the rule "repeatable": True. Or use an approval rule.'
        )


def _question(interrupt: Interrupt[Any]) -> Question:
    text = as_text(to_jsonable_python(interrupt.value, fallback=str))
    schema = interrupt.response_schema
    answer = Annotated[Any, WithJsonSchema(schema)] if isinstance(schema, dict) else Any
    return Question(text[:MAX_QUESTION_CHARS] or "Continue?", answer=answer)
