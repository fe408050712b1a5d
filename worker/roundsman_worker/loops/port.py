"""The port that an adapter is given. It only notes each request, for a round to deal with."""

import asyncio
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from roundsman.authoring.framework import Framework
from roundsman.authoring.port import (
    Body,
    CallOutcome,
    ModelReply,
    ModelRequest,
    Refused,
    current_calls,
)
from roundsman.core.log.transcript import File, ToolCall, ToolDefinition, Turn, UserText
from roundsman.core.state.run import Run
from roundsman.core.views.run_view import RunView
from roundsman_worker.context.window import earlier_messages
from roundsman_worker.loops import unmetered
from roundsman_worker.loops.listing import LOOP
from roundsman_worker.loops.matching import fingerprint
from roundsman_worker.loops.waiting import (
    Pending,
    PendingCall,
    PendingPrompt,
    PendingReply,
    on_loop,
)
from roundsman_worker.scope import RunScope
from roundsman_worker.tools.call_threads import CallThreads, current_call
from roundsman_worker.tools.threads import Threads

T = TypeVar("T")
P = TypeVar("P", bound=Pending[Any])


class RunWithDeps(RunView):
    """What the function that makes a framework's dependencies is given."""

    def __init__(self, run: Run, deps: Any) -> None:
        super().__init__(run)
        self.deps = deps
        """What the agent's `lifespan` yielded."""


class LoopPort:
    """It starts the framework's loop as soon as it is created."""

    def __init__(self, framework: Framework, scope: RunScope, files: Mapping[str, str]) -> None:
        run, agent = scope.run, scope.agent
        assert run.start is not None
        self.run_id, self.instructions = run.id, run.start.instructions
        self.history: Sequence[UserText | Turn] = earlier_messages(run, scope.scrubber)
        attached = (File(**dict(each), base64=files[each.digest]) for each in run.job.attachments)
        self.prompt = UserText(text=scope.scrubber.text(run.job.prompt), files=tuple(attached))
        listings = {name: each for name, each in run.conversation.listings.items() if name != LOOP}
        own = agent.toolbox(listings, with_recall=False).tools.values()
        self.own_tools: Sequence[ToolDefinition] = [tool.definition for tool in own]
        self.deps: Any = None
        self.failure: BaseException | None = None

        self._framework, self._run, self._agent = framework, run, agent
        self._scrubber, self._last_prompt = scope.scrubber, self.prompt
        self._pending: list[Pending[Any]] = []
        self._event_loop = asyncio.get_running_loop()
        self._news = self._event_loop.create_future()
        Threads.ensure(self._event_loop)
        unmetered.guard_http_clients()
        context = copy_context()
        context.run(current_calls.set, self)
        context.run(current_call.set, CallThreads(is_tool=False, timeout_s=float("inf")))
        self._first_variables = dict(context)
        self._task = asyncio.create_task(self._run_framework(), context=context)
        agent.loops.add(self._task)
        self._task.add_done_callback(agent.loops.discard)

    # For the adapter

    async def dependencies(self) -> Any:
        if make := self._framework.dependencies:
            view = RunWithDeps(self._run, self._agent.deps)
            is_async = inspect.iscoroutinefunction(make)
            made = make(view) if is_async else await asyncio.to_thread(make, view)
            self.deps = await made if inspect.isawaitable(made) else made
        return self.deps

    async def model(self, request: ModelRequest) -> ModelReply:
        async def ask() -> ModelReply:
            return await self._wait(PendingReply(request, fingerprint(request, self._scrubber)))

        return await on_loop(self._event_loop, ask())

    async def tool(
        self, call: ToolCall, body: Body | None = None, *, needs_approval: bool = False
    ) -> CallOutcome:
        first = self._first_variables
        variables = {v: now for v, now in copy_context().items() if first.get(v, v) is not now}

        async def ask() -> CallOutcome:
            return await self._wait(PendingCall(call, body, needs_approval, variables))

        return await on_loop(self._event_loop, ask())

    async def answer(self, output: Any) -> UserText:
        self._last_prompt = await self._wait(PendingPrompt(output))
        return self._last_prompt

    async def tripped(self, why: str) -> UserText:
        self._last_prompt = await self._wait(PendingPrompt(tripped=why))
        return self._last_prompt

    async def gave_up(self, error: Exception) -> UserText:
        last, more = self._last_prompt, await self._wait(PendingPrompt(error=error))
        self._last_prompt = UserText(text=f"{last.text}\n\n{more.text}", files=last.files)
        return self._last_prompt

    def refuse(self, why: str) -> Refused:
        refusal = Refused(why)
        self.failure = self.failure or refusal
        with suppress(RuntimeError):  # the worker has stopped
            self._event_loop.call_soon_threadsafe(self._announce)
        return refusal

    # For the round

    def pending(self, kind: type[P]) -> list[P]:
        """What the loop waits for, of that kind, oldest first."""
        self._pending = [each for each in self._pending if not each.future.done()]
        return [each for each in self._pending if isinstance(each, kind)]

    @property
    def news(self) -> asyncio.Future[None]:
        """Done at the loop's next request, or when it fails."""
        if self._news.done():
            self._news = self._event_loop.create_future()
        return self._news

    def close(self) -> None:
        self._task.cancel()
        for each in self._pending:  # a thread may be waiting for one
            each.future.cancel()

    async def _wait(self, pending: Pending[T]) -> T:
        if self._task.cancelling() or self._task.done():
            raise asyncio.CancelledError
        self._pending.append(pending)
        self._announce()
        return await pending.future

    def _announce(self) -> None:
        if not self._news.done():
            self._news.set_result(None)

    async def _run_framework(self) -> None:
        try:
            await self._framework.run(self)
        except BaseException as error:  # `sys.exit()` too, which would kill the event loop
            self.failure = self.failure or error
        self._announce()
