"""What a hosted run's tool may do while it is being called, such as run an agent of its own."""

import asyncio
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace
from typing import Any, Self

from roundsman.authoring.port import (
    Body,
    CallOutcome,
    ModelReply,
    ModelRequest,
    Noted,
    PartlyDone,
    Refused,
    ToldModel,
    current_calls,
    current_tool,
)
from roundsman.authoring.tools import ToolContext, ToolError, TransientError
from roundsman.authoring.waits import AnyWait
from roundsman.core import log
from roundsman.core.log.loops import StateSaved
from roundsman.core.log.transcript import ToolCall
from roundsman.core.rules.effects import PARTLY_DONE, REPEATS_PARTIAL_WRITE
from roundsman.core.values import Json, encodable
from roundsman_worker.loops import dependencies
from roundsman_worker.loops.listing import binding_rule
from roundsman_worker.loops.replies import for_framework
from roundsman_worker.loops.turns import failure
from roundsman_worker.loops.waiting import on_loop
from roundsman_worker.loops.window import LoopWindow
from roundsman_worker.round.asking import choose_model
from roundsman_worker.round.context import Halt, Round
from roundsman_worker.round.verdicts import ValidCall
from roundsman_worker.tools.failures import OutcomeUnknown
from roundsman_worker.tools.results import normalise
from roundsman_worker.tools.toolset import TypedToolError


class InsideTool:
    """It is entered around one attempt, and adds nothing to the log once that is over."""

    def __init__(self, round: Round, call: ValidCall) -> None:
        assert round.loop is not None
        self.is_priced = call.tool.rules.cost_usd > 0
        self._round, self._loop, self._action = round, round.loop, call.action
        self._rules = call.tool.rules
        self._event_loop, self._outside = asyncio.get_running_loop(), copy_context()
        self._over = self._event_loop.create_future()
        self._asking: set[asyncio.Task[ModelReply]] = set()
        self._stop: log.Stop | Refused | None = None
        self._before: dict[str, Json] | None = None
        self._note: Json = None
        self._inner_writes: list[str] = []
        """The tools of nested agents that may have had an effect."""
        self._inner_error: Exception | None = None
        """What one of those raised. It is this call's error too, whoever has caught it."""

    async def __aenter__(self) -> Self:
        self._token = current_calls.set(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        current_calls.reset(self._token)
        self._over.set_result(None)
        if self._asking:
            await asyncio.wait(self._asking)  # each settles its hold
        self._save_state()
        round, stop = self._round, self._stop
        if stop and round.run.stop is None:
            round.add(failure(round, stop) if isinstance(stop, Refused) else stop)

    async def run_body(self, ctx: ToolContext, arguments: dict[str, Json]) -> Any:
        pending = self._loop.open_calls.get(self._action.id)
        if pending is None or self._over.done():
            raise TransientError("The framework has not yet come to this call.")
        if isinstance(self._loop.port.failure, TransientError):  # the retry follows a replay
            raise TransientError("The framework's loop was lost before this call.")
        if pending.future.done() or pending.body is None:
            raise ToolError("The framework no longer waits for this call, so it was not made.")
        may_repeat = self._rules.effect != "unsafe" or self._rules.repeatable or self._rules.polls
        if not may_repeat and self._round.run.ledger.repeats_partial_write(self._action):
            raise TypedToolError(REPEATS_PARTIAL_WRITE, "partly_done")
        for variable, value in pending.variables.items():
            variable.set(value)
        current_tool.set(ctx)
        self._before = dependencies.snapshot(self._loop.port.deps)
        try:
            result, self._note = await _run(pending.body, arguments, self._action.is_write)
            if self._inner_error:
                raise self._inner_error
            if isinstance(result, ToolError):
                raise result
        except Exception as error:
            if self._stop and not self._action.is_write:  # so that a resume makes the call again
                raise TransientError("The run was stopped during the call.") from None
            if self._inner_writes and isinstance(error, ToolError | TransientError):
                called = ", ".join(dict.fromkeys(self._inner_writes))
                raise OutcomeUnknown(f"{error} Its agent had called {called}.") from None
            raise
        return result

    async def model(self, request: ModelRequest) -> ModelReply:
        async def ask() -> ModelReply:
            if self._over.done():
                raise Refused("A tool asked the model after its call had ended.")
            # A cancel must not cut a commit short, so this is a task of the round's own.
            task = asyncio.create_task(self._ask(request), context=self._outside.copy())
            self._asking.add(task)
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            return await asyncio.shield(task)

        self._check_tools(request)
        return await on_loop(self._event_loop, ask())

    async def tool(
        self, call: ToolCall, body: Body | None = None, *, needs_approval: bool = False
    ) -> CallOutcome:
        if needs_approval or body is None:
            raise self._refuse_inner(call.name, "needs approval")
        if call.fault:
            return CallOutcome(error=f"The arguments are {call.fault}.")
        effect = self._loop.framework.rules.get(call.name, {}).get("effect")
        if self._action.is_write and effect != "read":
            result, note = await self._run_inner_write(call, body)
        else:
            result, note = await _run(body, call.arguments, is_write=False)
        if isinstance(result, AnyWait):
            raise self._refuse_inner(call.name, "returns a wait")
        if isinstance(result, ToolError):
            return CallOutcome(error=str(result), note=note)
        value, files = normalise(result, self._round.scrubber, self._max_bytes)
        return CallOutcome(result=value, files=files, note=note)

    def refuse(self, why: str) -> Refused:
        refusal = Refused(why)
        self._stop = self._stop or refusal
        return refusal

    @property
    def _max_bytes(self) -> int:
        return self._round.run.limits.max_payload_bytes

    async def _run_inner_write(self, call: ToolCall, body: Body) -> tuple[Any, Json]:
        if self._inner_error:
            raise self._inner_error
        self._inner_writes.append(call.name)
        try:
            result, note = await _run(body, call.arguments, is_write=True)
        except TransientError:
            self._inner_writes.remove(call.name)
            raise
        except Exception as error:
            self._inner_error = error
            raise
        if isinstance(result, ToolError) and not isinstance(result, TypedToolError):
            self._inner_writes.remove(call.name)
        return result, note

    def _check_tools(self, request: ModelRequest) -> None:
        """A nested agent's calls are a part of this one, so no rule of their own could hold."""
        rules = self._loop.framework.rules
        for tool in request.tools:
            if rule := binding_rule(rules, tool.name):
                raise self._refuse_inner(tool.name, f"has the rule {rule}")
            effect = rules.get(tool.name, {}).get("effect", "read")
            if effect != "read" and self._action.effect != "unsafe":
                raise self._refuse_inner(tool.name, "writes, and could be repeated")

    def _refuse_inner(self, tool: str, why: str) -> Refused:
        return self.refuse(
            f"{tool} {why}, so it cannot run inside the tool {self._action.tool}. "
            "Give it to the outer agent, or make the inner one a Roundsman sub-agent."
        )

    async def _ask(self, request: ModelRequest) -> ModelReply:
        """The run has one model call at a time. It cannot let go of a tool, so it waits here."""
        round = self._round
        async with round.asking_model:
            while not (self._over.done() or self._stop or round.run.stop):
                try:
                    return await self._ask_once(request)
                except Halt as halt:
                    self._stop = self._stop or halt.stop
                    if not halt.stop:
                        with suppress(TimeoutError):
                            pause_s = max(0, halt.until_ms - round.now_ms) / 1000
                            await asyncio.wait_for(asyncio.shield(self._over), pause_s)
        if stop := round.run.stop:
            self._stop = self._stop or stop
        raise Refused("The run has stopped, so the model was not asked.")

    async def _ask_once(self, request: ModelRequest) -> ModelReply:
        round, action, window = self._round, self._action, LoopWindow()
        call = await choose_model(round)
        call.interrupt = self._over
        prompt = window.prompt(request, call.model, round.scrubber)
        prompt = replace(prompt, scope=f"in {action.tool}", action_id=action.id)
        reply, bill, out_of_money = await call.make(prompt)
        text = round.scrubber.text(encodable(reply.turn.answer))
        round.add(log.NestedCallAnswered(bill=bill, text=text))
        if out_of_money:
            raise Halt(stop=out_of_money)
        used = {c.id for m in prompt.window.messages for c in getattr(m, "calls", ())}
        turn = for_framework(reply.turn, request.controls, used, round.run.version)
        return ModelReply(window.on_reply(turn, ()), bill.usage, call.model.spec)

    def _save_state(self) -> None:
        """It is encrypted, since a tool may keep a token of its own in the dependencies."""
        if self._before is None:
            return
        changes = dependencies.changes(self._before, dependencies.snapshot(self._loop.port.deps))
        if not changes and self._note is None:
            return
        sealed = self._round.sealer.seal_value({"changes": changes, "note": self._note})
        if len(sealed) > 2 * self._max_bytes:
            what = ", ".join(changes) or "its result"
            self.refuse(f"{self._action.tool} left over max_payload_bytes of state, in {what}.")
        else:
            self._round.add(StateSaved(action_id=self._action.id, sealed=sealed))
            self._loop.open_calls[self._action.id].restored.add(sealed)


async def _run(body: Body, arguments: dict[str, Json], is_write: bool) -> tuple[Any, Json]:
    """Its result, or else its `ToolError`, and its note."""
    try:
        result = await body(arguments)
    except ToolError as error:
        result = error
    result, note = (result.result, result.note) if isinstance(result, Noted) else (result, None)
    if is_write and isinstance(result, ToldModel) and result.hidden:
        raise result.hidden
    if is_write and isinstance(result, PartlyDone):
        result = TypedToolError(f"{result}\n{PARTLY_DONE}", "partly_done")
    return result, note
