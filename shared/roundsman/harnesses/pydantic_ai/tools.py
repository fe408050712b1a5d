"""Passes a hosted agent's tool calls through the ledger."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import pydantic_ai as pai
from pydantic import ValidationError
from pydantic_ai.messages import is_multi_modal_content
from pydantic_ai.toolsets import ToolsetTool
from pydantic_core import to_jsonable_python

from roundsman.authoring.port import CallOutcome, Noted
from roundsman.authoring.tools import ToolError
from roundsman.client.attachments import Attachment
from roundsman.core.log.transcript import ToolCall, ToolDefinition
from roundsman.core.values import Json, as_text
from roundsman.harnesses.pydantic_ai import internals
from roundsman.harnesses.pydantic_ai.messages import as_binary, split_content, unsendable
from roundsman.harnesses.pydantic_ai.model import hosted_calls

Context = pai.RunContext[Any]

NO_EXTERNAL_CALLS = (
    "{} is deferred to code outside the run, which the ledger cannot see. Make it a function "
    "tool that returns roundsman.WaitFor or roundsman.Question."
)


def own_toolset(tools: Sequence[ToolDefinition]) -> pai.AbstractToolset[Any]:
    """The tools of the Roundsman `Agent`, which the worker checks and runs itself."""
    return _OwnToolset(
        [
            pai.Tool.from_schema(_never, each.name, each.description, each.parameters)
            for each in tools
        ]
    )


class _OwnToolset(pai.FunctionToolset[Any]):
    pass


def _never(**arguments: Json) -> NoReturn:
    raise hosted_calls().refuse("A tool of the Roundsman Agent can be called only by the model.")


@dataclass
class LedgerToolset(pai.WrapperToolset[Any]):
    """Asks the port for each call, and runs the wrapped tool only as that call's body."""

    written: dict[str, str | dict[str, Any]]
    """The arguments of the calls in progress, before validation has made objects of them."""

    async def get_tools(self, ctx: Context) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        for name, tool in tools.items():
            if tool.tool_def.kind == "external":
                raise hosted_calls().refuse(NO_EXTERNAL_CALLS.format(name))
            if tool.tool_def.description_authority != "operator":
                raise hosted_calls().refuse(
                    f"{name} would be called through a gate tool, where its rules would not "
                    'apply. Give its definition the authority "operator".'
                )
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: Context, tool: ToolsetTool[Any]
    ) -> Any:
        call_id = ctx.tool_call_id or ""
        written = self.written.pop(call_id, tool_args)  # a hook may have skipped validation
        if tool.tool_def.tool_kind in ("capability-load", "tool-search"):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)  # a replay needs it
        call = ToolCall.parse(call_id, name, pai.ToolCallPart(name, written).args_as_json_str())

        async def body(allowed: dict[str, Json]) -> Any:
            values = None
            try:
                values = await _validated(allowed, call.arguments, tool_args, ctx, tool)
                with pai.Agent.using_thread_executor(_THREADS), internals.guarded(ctx) as inside:
                    value = await self.wrapped.call_tool(name, values, inside, tool)
            except (pai.ModelRetry, pai.ToolFailed) as told:
                error = ToolError(told.message) if values is None else internals.meaning(told)
                if not isinstance(error, ToolError):
                    raise error from None
                return Noted(error, {"retry": isinstance(told, pai.ModelRetry)})
            except pai.ApprovalRequired as asked:
                note = {"approval": _as_json(asked.metadata)}
                return Noted(ToolError("The tool asked for approval."), note)
            except pai.CallDeferred:
                raise hosted_calls().refuse(NO_EXTERNAL_CALLS.format(name)) from None
            except pai.UserError as misuse:  # no retry can help, and it says what to change
                raise hosted_calls().refuse(f"In the tool {name}: {misuse}") from None
            return _stored(value)

        is_own = isinstance(tool.toolset, _OwnToolset)
        outcome = await hosted_calls().tool(
            call, None if is_own else body, needs_approval=ctx.tool_call_approved
        )
        return _restored(outcome)


class _DefaultThreads(Executor):
    """The event loop's default threads. The worker's know when a call that timed out has ended."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return asyncio.get_running_loop().run_in_executor(None, partial(fn, *args, **kwargs))


_THREADS = _DefaultThreads()


async def _validated(
    allowed: dict[str, Json],
    asked: dict[str, Json],
    validated: dict[str, Any],
    ctx: Context,
    tool: ToolsetTool[Any],
) -> dict[str, Any]:
    """The values for the tool. What hooks made of an argument stays, unless it was edited."""
    if allowed == asked:
        return validated
    validate = partial(tool.args_validator.validate_json, context=ctx.validation_context)
    try:
        before, after = validate(as_text(asked)), validate(as_text(allowed))
    except ValidationError as error:
        raise pai.ToolFailed(
            as_text(error.errors(include_url=False, include_context=False))
        ) from None
    if before == after:
        return validated
    edited = {
        key: value for key, value in after.items() if key not in before or before[key] != value
    }
    values = {key: value for key, value in validated.items() if key in after or key not in before}
    values |= edited
    if tool.args_validator_func and inspect.isawaitable(
        checked := tool.args_validator_func(ctx, **values)
    ):
        await checked
    return values


def _stored(value: Any) -> Any:
    """A value for the log. Media become attachments, and the rest of a `ToolReturn` a note."""
    note: dict[str, Json] = {}
    if isinstance(value, pai.ToolReturn):
        texts, media = split_content(value.content or ())
        rest = {"content": texts, "metadata": value.metadata, "tools": value.tools}
        note["returned"] = _as_json(rest)
        value = [value.return_value, *media] if media else value.return_value

    def attached(item: Any) -> Any:
        if isinstance(item, pai.BinaryContent):
            return Attachment(item.data, item.identifier)
        if is_multi_modal_content(item):
            note["unsendable"] = type(item).__name__  # refused once the call is on record
        return [attached(each) for each in item] if isinstance(item, list) else item

    value = attached(value)
    return Noted(value, note) if note else value


def _as_json(value: Any) -> Json:
    """For a note. The tool has run by now, so a value with no JSON form must not fail it."""
    return to_jsonable_python(value, bytes_mode="base64", inf_nan_mode="strings", fallback=repr)


def _restored(outcome: CallOutcome) -> Any:
    """Return or raise what the tool did, as the log has it."""
    note = outcome.note or {}
    if "approval" in note:
        raise pai.ApprovalRequired(note["approval"])
    if outcome.error is not None:
        raise (pai.ModelRetry if note.get("retry") else pai.ToolFailed)(outcome.error)
    if "unsendable" in note:
        raise hosted_calls().refuse(unsendable(note["unsendable"]))
    value = [outcome.result, *map(as_binary, outcome.files)] if outcome.files else outcome.result
    return pai.ToolReturn(value, **note["returned"]) if "returned" in note else value
