"""A user's hooks and `can_use_tool`, wrapped so that one that fails lets no call through."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookCallback,
    HookMatcher,
    PermissionResult,
    PermissionResultAllow,
    PermissionResultDeny,
    ToolPermissionContext,
)
from claude_agent_sdk.types import HookEvent

from roundsman.authoring.port import numbered
from roundsman.harnesses.claude_code.child import ClaudeCodeError
from roundsman.harnesses.claude_code.private import FOR_EVER_MS
from roundsman.harnesses.claude_code.tools import Toolbox

_hook: ContextVar[tuple[str, Counter[str]]] = ContextVar("claude_code_hook")
"""The place of the hook in progress, and how many queries it has started."""


def nested_scope() -> str:
    """The scope for the next `query()` of the hook in progress."""
    return numbered(*_hook.get(("query", Counter())))


def _name_scopes(place: str) -> None:
    _hook.set((place, Counter()))


class Hooks:
    """Those of one session."""

    def __init__(
        self, options: ClaudeAgentOptions, toolbox: Toolbox, fail: Callable[[Exception], None]
    ) -> None:
        self._can_use_tool, self._toolbox, self._fail = options.can_use_tool, toolbox, fail
        self.stop_reason: str | None = None
        """Why a hook or `can_use_tool` ended the work on a prompt."""
        self.matchers: dict[HookEvent, list[HookMatcher]] = {
            event: [self._wrapped(each, f"{event}:{at}") for at, each in enumerate(matchers)]
            for event, matchers in (options.hooks or {}).items()
        }

    async def can_use_tool(
        self, name: str, arguments: dict[str, Any], context: ToolPermissionContext
    ) -> PermissionResult:
        """Answer a permission prompt. With no callback of the user's, it becomes a review."""
        self._toolbox.shown_to_hook(context.tool_use_id, arguments)
        if self._can_use_tool is None:
            if (call := self._toolbox.open.get(context.tool_use_id or "")) is None:
                return PermissionResultDeny(message=f"Nobody can be asked to allow {name}.")
            call.needs_approval = True
            return PermissionResultAllow()
        _name_scopes(f"can_use_tool:{context.tool_use_id}")
        try:
            decision = await self._can_use_tool(name, arguments, context)
        except Exception as error:
            self._failed(error, context.tool_use_id)
            raise
        if isinstance(decision, PermissionResultDeny) and decision.interrupt:
            self._stop(decision.message or f"can_use_tool denied {name}.", context.tool_use_id)
        return decision

    def _failed(self, error: Exception, call_id: str | None) -> None:
        # If the model's arguments are to blame, its call is only blocked, and it can try again.
        if not self._toolbox.is_malformed(call_id):
            self._fail(error)

    def _stop(self, reason: str, call_id: str | None) -> None:
        self.stop_reason = reason
        if call := self._toolbox.open.get(call_id or ""):
            call.batch.stopped = True

    def _wrapped(self, matcher: HookMatcher, place: str) -> HookMatcher:
        # Claude Code takes a hook that failed or timed out for one with no objection.
        return replace(
            matcher,
            hooks=[
                partial(self._run, hook, matcher, f"{place}:{at}")
                for at, hook in enumerate(matcher.hooks)
            ],
            timeout=FOR_EVER_MS // 1000,
            on_failure=matcher.on_failure or "block",
        )

    async def _run(
        self,
        hook: HookCallback,
        matcher: HookMatcher,
        place: str,
        event: Any,
        call_id: str | None,
        context: Any,
    ) -> Any:
        _name_scopes(f"{place}:{event.get('tool_use_id', '')}")
        name, timeout_s = event["hook_event_name"], matcher.timeout
        if name == "PreToolUse":
            self._toolbox.shown_to_hook(call_id, event["tool_input"])
        try:
            async with asyncio.timeout(timeout_s) as timer:
                output = await hook(event, call_id, context)
            if output is None and matcher.on_failure is None:
                return {}
            return self._noted(name, call_id, dict(output))
        except Exception as error:
            if matcher.on_failure is None:
                late = ClaudeCodeError(f"A {name} hook took over {timeout_s} s.")
                self._failed(late if timer.expired() else error, call_id)
            if call := self._toolbox.open.get(call_id or ""):
                call.result_replaced = True  # Claude Code may withhold the result
            raise

    def _noted(self, event: str, call_id: str | None, output: dict[str, Any]) -> dict[str, Any]:
        blocks_prompt = event == "UserPromptSubmit" and output.get("decision") == "block"
        stops = output.get("continue_", output.get("continue")) is False and event != "Stop"
        if blocks_prompt or stops:
            reason = output.get("stopReason") or output.get("reason")
            self._stop(reason or f"A {event} hook stopped the agent.", call_id)
        specific = output.get("hookSpecificOutput") or {}
        call = self._toolbox.open.get(call_id or "")
        if call and specific.keys() & {"updatedToolOutput", "updatedMCPToolOutput"}:
            call.result_replaced = True
        if specific.get("permissionDecision") == "defer":  # the run waits, in place of a resume
            if call:
                call.needs_approval = True
            return output | {"hookSpecificOutput": specific | {"permissionDecision": "ask"}}
        return output
