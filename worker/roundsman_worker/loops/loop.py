"""A run's loop, and how far into the log it has been fed.

A round adds an entry and then feeds it. So a replay is only a loop that has more to be fed.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import CallOutcome, ModelReply
from roundsman.core import log
from roundsman.core.log import loops
from roundsman.core.log.transcript import MAIN, ToolCall, Turn, Usage, UserText
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import Json, as_text, copied, one_line
from roundsman.core.views.events import actions_in
from roundsman_worker.loops import dependencies
from roundsman_worker.loops.matching import ReplyMatcher
from roundsman_worker.loops.port import LoopPort
from roundsman_worker.loops.waiting import Pending, PendingCall, PendingPrompt, PendingReply
from roundsman_worker.loops.window import LoopWindow
from roundsman_worker.scope import RunScope
from roundsman_worker.secret_arguments import sanitize_call

T = TypeVar("T")

STEP_TIMEOUT_S = 60
"""How long a loop may take from one request to the next, in its hooks, validators and the like."""
CONFLICT_TIMEOUT_S = 1
"""How long a replay waits for what the log has, once the loop has asked for something else."""
RIVAL_TIMEOUT_S = 1
"""How long a replay waits for a request that fits better, if the log ends inside a hook."""
SIBLING_CHECKS, SIBLING_PAUSE_S = 10, 0.002
MAX_CALL_CHARS, MAX_ERROR_CHARS = 120, 2000


class Interrupted(Exception):
    """The run was cancelled, or its lease was lost."""


class Diverged(Exception):
    """The loop does not do what the log says it did. The message says where."""


class LoopFailed(Exception):
    """The cause of this is what the framework raised."""


class Written(NamedTuple):
    """A call as a model wrote it."""

    call: ToolCall
    scope: str


class HostedLoop:
    def __init__(self, framework: Framework, scope: RunScope, files: Mapping[str, str]) -> None:
        self.framework, self.run, self.endings = framework, scope.run, scope.run.endings
        self.port = LoopPort(framework, scope, files)
        self.windows: defaultdict[str, LoopWindow] = defaultdict(LoopWindow)
        self.last_scope: str | None = None
        self.last_turns: dict[str, Turn] = {}
        """By scope, since the latest prompt."""
        self.untold: list[log.MessageReceived | log.InstructionAdded] = []
        self.open_calls: dict[str, PendingCall] = {}
        """By the id of its action."""
        self.replied_calls: dict[str, Written] = {}
        """By the call's id."""
        self.listed: object = None
        """The tools of the last request, which are in the run's listing."""
        self.own_reply: log.ModelResponded | None = None
        """The last reply to a request that this loop made, and not one before a replay."""
        self._unrequested: set[str] = set()
        self._fed = self._round = 0

    def close(self) -> None:
        self.port.close()

    @property
    def steering(self) -> list[log.MessageReceived | log.InstructionAdded]:
        """What the model is to be told in mid-course. The rest waits to be a prompt."""
        guarded = self.framework.guards_input
        return [e for e in self.untold if not (guarded and e.kind == "heard" and e.from_inbox)]

    @property
    def is_overtaken(self) -> bool:
        """Whether it is at work from before an ending, unaware of the message that followed."""
        steps, at = self.run.hosting.steps, self.run.hosting.reopened_at
        return at is not None and any(entry is steps[at] for entry in self.untold)

    def as_logged(self, call: ToolCall, scope: RunScope) -> ToolCall:
        """The call as the model wrote it, unless the framework has changed it."""
        written = found.call if (found := self.replied_calls.get(call.id)) else None
        if written and (written.name, written.arguments) == (call.name, call.arguments):
            return written.model_copy(update={"native": {}}) if written.native else written
        changed = ToolCall.parse(call.id, call.name, as_text(call.arguments))
        sealed = written.sealed if written else None
        return sanitize_call(scope, changed.model_copy(update={"sealed": sealed}))

    async def feed(self, scope: RunScope, interrupt: asyncio.Future[None]) -> None:
        """Give the loop all that the log has for it, up to the first calls that are still open."""
        steps = self.run.hosting.steps
        while self._fed < len(steps):
            match step := steps[self._fed]:
                case log.ModelResponded():
                    await self._feed_reply(step, interrupt)
                case loops.CallsRequested():
                    if not await self._feed_outcomes(step, scope, interrupt):
                        return
                case loops.LoopAnswered():
                    await self._expect_answer(interrupt)
                case loops.LoopPrompted():
                    text = scope.scrubber.text("\n\n".join(entry.text for entry in self.untold))
                    (await self._expect_answer(interrupt)).future.set_result(UserText(text=text))
                    self.untold, self.last_turns = [], {}
                case _:
                    self.untold.append(step)
            self._fed += 1

    async def settle(self, interrupt: asyncio.Future[None]) -> None:
        """Wait until the loop is waiting for us."""
        port = self.port
        if not await self._until(lambda: port.pending(Pending), lambda: STEP_TIMEOUT_S, interrupt):
            raise LoopFailed from port.failure or TimeoutError(f"it took over {STEP_TIMEOUT_S} s")
        # A reply's calls come one by one, and some never do. One that is late only runs later.
        for _ in range(SIBLING_CHECKS):
            calls = port.pending(PendingCall)
            if not calls or self._unrequested <= {each.call.id for each in calls}:
                break
            await asyncio.sleep(SIBLING_PAUSE_S)
        if port.failure or not port.pending(Pending):
            await self.settle(interrupt)

    async def _feed_reply(self, step: log.ModelResponded, interrupt: asyncio.Future[None]) -> None:
        assert step.bill
        turn, self._round = step.turn, step.round
        pending = await self._expect_request(step, interrupt)
        scope = pending.request.scope
        told = self.steering if scope == MAIN else []
        given = self.windows[scope].on_reply(turn, [entry.text for entry in told])
        if scope == MAIN:
            self.untold = [entry for entry in self.untold if all(entry is not t for t in told)]
        self.last_turns[scope] = turn
        self.replied_calls |= {call.id: Written(call, scope) for call in turn.calls}
        self.last_scope, self._unrequested = scope, {call.id for call in turn.calls}
        usage = step.bill.usage if step.bill.counted else Usage()
        pending.future.set_result(ModelReply(given, usage, turn.origin.partition("@http")[0]))

    async def _feed_outcomes(
        self, step: loops.CallsRequested, scope: RunScope, interrupt: asyncio.Future[None]
    ) -> bool:
        """Return False if some are still to come. They are given together, in a replay too."""
        actions = [self.run.ledger.by_id[id] for id, _ in actions_in(step)]
        for action in actions:
            if action.id not in self.open_calls:
                self.open_calls[action.id] = await self._expect_call(action.call, scope, interrupt)
        self._unrequested -= {call.id for call in step.calls}
        self._restore(actions, scope)  # a call that is still to run must see the others' changes
        if any(action.is_open for action in actions):
            return False
        for action in actions:
            if not (future := self.open_calls.pop(action.id).future).done():
                future.set_result(_outcome_of(action, self._note_of(action, scope)))
        return True

    async def _expect_request(
        self, reply: log.ModelResponded, interrupt: asyncio.Future[None]
    ) -> PendingReply:
        steps = self.run.hosting.steps
        later = map(steps.__getitem__, range(self._fed + 1, len(steps)))
        matcher = ReplyMatcher(reply, later, self._scope_of, is_live=reply is self.own_reply)

        def asking() -> PendingReply | None:
            return matcher.best_of(self.port.pending(PendingReply))

        def surely_asking() -> PendingReply | None:
            return best if (best := asking()) and matcher.is_sure_of(best) else None

        assert reply.scope
        is_main = reply.scope == MAIN
        expected = "a reply of the model" + ("" if is_main else f" for {reply.scope}")
        # In a replay, the requests of side conversations come in any order.
        expect = partial(
            self._expect,
            asking,
            reply.scope,
            expected,
            interrupt,
            is_racing=not (is_main or matcher.is_live),
        )
        if matcher.is_sure_of(first := await expect()):
            return first
        found = await self._until(surely_asking, lambda: RIVAL_TIMEOUT_S, interrupt)
        return found or await expect()

    async def _expect_call(
        self, logged: ToolCall, scope: RunScope, interrupt: asyncio.Future[None]
    ) -> PendingCall:
        def calling() -> PendingCall | None:
            for each in self.port.pending(PendingCall):
                if each.call.id == logged.id and each not in self.open_calls.values():
                    return each
            return None

        expected = f"the call {_in_brief(logged)}"
        where = self._scope_of(logged)
        pending = await self._expect(calling, where, expected, interrupt, is_call=True)
        call, mask = self.as_logged(pending.call, scope), scope.scrubber.json
        is_same = call.arguments == logged.arguments or call.arguments == mask(logged.arguments)
        if call.name != logged.name or not is_same:
            raise self._diverged(expected, f"calls {_in_brief(call)}")
        return pending

    async def _expect_answer(self, interrupt: asyncio.Future[None]) -> PendingPrompt:
        def answering() -> PendingPrompt | None:
            return next(iter(self.port.pending(PendingPrompt)), None)

        return await self._expect(answering, MAIN, "the final answer", interrupt)

    async def _expect(
        self,
        find: Callable[[], T | None],
        scope: str,
        expected: str,
        interrupt: asyncio.Future[None],
        *,
        is_call: bool = False,
        is_racing: bool = False,
    ) -> T:
        def timeout_s() -> float:
            # A reply's calls come in any order, since their hooks take varying times.
            is_in_conflict = not is_racing and self._doing(scope, with_calls=not is_call)
            return CONFLICT_TIMEOUT_S if is_in_conflict else STEP_TIMEOUT_S

        if found := await self._until(find, timeout_s, interrupt):
            return found
        if error := self.port.failure:
            raise self._diverged(expected, _raising(error))
        stuck = f"has done nothing for {STEP_TIMEOUT_S} s"
        raise self._diverged(expected, self._doing(scope) or self._doing(None) or stuck)

    async def _until(
        self,
        find: Callable[[], T | None],
        timeout_s: Callable[[], float],
        interrupt: asyncio.Future[None],
    ) -> T | None:
        """None if the loop fails, or does not get there in time."""
        while not self.port.failure:
            if found := find():
                return found
            if interrupt.done():
                raise Interrupted
            news = [self.port.news, interrupt]
            done, _ = await asyncio.wait(news, timeout=timeout_s(), return_when="FIRST_COMPLETED")
            if not done:
                break
        return None

    def _doing(self, scope: str | None, *, with_calls: bool = True) -> str | None:
        """In words, what the loop waits for in that scope, or in any."""
        for prompt in self.port.pending(PendingPrompt):
            if prompt.error:
                return _raising(prompt.error)
            return "is stopped by a guardrail" if prompt.tripped else "gives its final answer"
        for reply in self.port.pending(PendingReply):
            if scope in (None, reply.request.scope):
                return "asks the model" + (f" for {reply.request.scope}" if scope is None else "")
        for each in self.port.pending(PendingCall) if with_calls else ():
            if scope in (None, self._scope_of(each.call)) and each not in self.open_calls.values():
                return f"calls {_in_brief(each.call)}"
        return None

    def _scope_of(self, call: ToolCall) -> str:
        return written.scope if (written := self.replied_calls.get(call.id)) else MAIN

    def _diverged(self, expected: str, doing: str) -> Diverged:
        return Diverged(f"In round {self._round} the log has {expected}, but the loop now {doing}.")

    def _restore(self, actions: Sequence[ActionState], scope: RunScope) -> None:
        """Make the changes that these calls made to the dependencies, in the order of the log."""
        left = {each: a for a in actions for each in self.run.hosting.saved.get(a.id, ())}
        for saved in sorted(left):
            action = left[saved]
            if saved.sealed in (restored := self.open_calls[action.id].restored):
                continue
            restored.add(saved.sealed)
            changes = self._open(saved.sealed, action, scope)["changes"]
            try:
                dependencies.restore(self.port.deps, changes)
            except Exception as error:
                what = f"changes by {action.tool} to {', '.join(changes)}"
                doing = f"has dependencies that do not take them ({type(error).__name__})"
                raise self._diverged(what, doing) from None

    def _note_of(self, action: ActionState, scope: RunScope) -> Json:
        """The note of its last attempt."""
        for saved in self.run.hosting.saved.get(action.id, ()):
            if saved.attempt == action.attempts:
                return self._open(saved.sealed, action, scope)["note"]
        return None

    def _open(self, sealed: str, action: ActionState, scope: RunScope) -> Json:
        if (opened := scope.sealer.open_value(sealed)) is None:
            what = f"what {action.tool} left for the loop"
            raise self._diverged(what, "has another ROUNDSMAN_SECRET_KEY, so cannot read it")
        return opened


def _outcome_of(action: ActionState, note: Json) -> CallOutcome:
    assert action.tool_result is not None
    if action.tool_result.is_error:
        return CallOutcome(error=action.tool_result.text, note=note)
    return CallOutcome(result=copied(action.result), files=action.tool_result.files, note=note)


def _raising(error: BaseException) -> str:
    return f"raises {type(error).__name__}: {one_line(str(error), MAX_ERROR_CHARS)}"


def _in_brief(call: ToolCall) -> str:
    return one_line(f"{call.name}({as_text(call.arguments)})", MAX_CALL_CHARS)
