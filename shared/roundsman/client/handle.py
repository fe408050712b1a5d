"""The async handle of one run."""

import math
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from roundsman.authoring.waits import name_problem
from roundsman.client.checks import checked_message, scrubbed
from roundsman.client.outages import through_outages
from roundsman.client.reading import LogEntry, RunInfo, entries_after, last_entries
from roundsman.client.requests import RequestAttempt, read_requests
from roundsman.client.signals import Sending, checked_payload, open_waits
from roundsman.client.traces import read_story
from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.log import Deltas, Record, Signal
from roundsman.core.rules import forks
from roundsman.core.rules.handoffs import checked_name, refusal_while_running
from roundsman.core.values import Json, encodable, one_line
from roundsman.core.views.events import Event, events_in
from roundsman.core.views.packet import Packet
from roundsman.core.views.timeline import Timeline
from roundsman.core.views.trace import TraceRow
from roundsman.core.views.values import Value
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.access.run_tokens import DEFAULT_TTL_S, RunTokens
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.retention.exporting import export_snapshot, runs_below, take_snapshot
from roundsman.store.retention.files import encode, write_atomically
from roundsman.store.runs import LogItem
from roundsman.store.schedule.delays import read_delay
from roundsman.store.store import Store
from roundsman.store.values import read_value

T = TypeVar("T")

ANONYMOUS = "a client"
MAX_NOTE_CHARS = 300
POINTERS_AT_ONCE = 16
CURSOR = re.compile(r"([0-9]{1,15})-([0-9]{1,15})-([0-9]{1,15})")


class AsyncRunHandle:
    """One run: follow it, steer it, or wait for its ending."""

    def __init__(self, store: Store, id: str, scrubber: Scrubber) -> None:
        self.id = id
        self._store = store
        self._scrubber = scrubber
        self._cancelled_as: str | None = None
        self._seen_version = 0
        """The latest version of the run that this handle has shown to its user."""

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    async def info(self) -> RunInfo:
        header = await self._header()
        self._seen_version = header.version
        waits = [wait for _, wait in await open_waits(self._store, header)]
        delay = await read_delay(self._store.runs, header)
        return RunInfo.of(header).model_copy(update={"waits": waits, "waiting_for": delay})

    async def cancel(self, *, by: str = ANONYMOUS, note: str | None = None) -> bool:
        """Ask the run to stop. False if it was already over."""
        why = one_line(self._scrubber.text(encodable(note or "")), MAX_NOTE_CHARS)
        who = f"{checked_name(by)} ({why})" if why else checked_name(by)
        self._cancelled_as = by
        return await self._store.runs.cancel(self.id, who)

    async def send(
        self,
        text: str,
        *,
        by: str = ANONYMOUS,
        idempotency_key: str | None = None,
        seen_version: int | None = None,
    ) -> None:
        """Steer a live run at its next round, answer its question, or reopen a finished one.

        It is refused if someone else has cancelled the run, unless this handle has since shown the
        ending. With `seen_version`, the version that the sender last saw, it is refused if the run
        was cancelled or closed after that.
        """
        if not isinstance(seen_version, int | None):
            raise Rejected("invalid_version", "seen_version must be a whole number.")
        header = await self._header()
        header.check_is_root()
        manifest = await self._store.fleet.manifest(header.agent)
        message = checked_message(
            text, by, await self._store.runs.job(self.id), manifest, self._scrubber
        )
        request = self._store.runs.request(self.id, idempotency_key, message)
        if header.waits_json or header.state == "waiting":
            with suppress(Rejected):  # unless one open question takes this text, it is a message
                return await Sending(
                    self._store, request, Signal(payload=message.text, by=by)
                ).send()
        # A sender knows of their own cancel. An unnamed one is whoever cancelled by this handle.
        own_name = self._cancelled_as if by == ANONYMOUS and self._cancelled_as else by
        return await self._store.runs.send(
            request,
            message,
            seen_version=seen_version,
            shown_version=self._seen_version,
            canceller=own_name if seen_version is None else None,
        )

    async def signal(
        self,
        name: str,
        payload: Json = None,
        *,
        by: str = ANONYMOUS,
        idempotency_key: str | None = None,
    ) -> None:
        """Give the payload to the call that waits for this name. If none does yet, it is kept."""
        if problem := name_problem(name):
            raise Rejected("invalid_signal", problem)
        await self._send_signal(payload, by, idempotency_key, name=name)

    async def answer(
        self,
        value: Json,
        *,
        action_id: str | None = None,
        run_id: str | None = None,
        by: str = ANONYMOUS,
        idempotency_key: str | None = None,
    ) -> None:
        """Answer a question. If several are open, name it: by `run_id` too, among sub-agents."""
        named = None if action_id is None else encodable(str(action_id))
        await self._send_signal(value, by, idempotency_key, run_id, action_id=named)

    async def _send_signal(
        self,
        payload: Json,
        by: str,
        key: str | None,
        asked_by: str | None = None,
        **address: str | None,
    ) -> None:
        store, header = self._store, await self._header()
        manifest = await store.fleet.manifest(header.agent)
        payload = checked_payload(
            payload, (manifest.limits if manifest else Limits()).max_payload_bytes
        )
        (payload,) = scrubbed([payload], self._scrubber, manifest)
        signal = Signal.model_validate({"payload": payload, "by": checked_name(by), **address})
        await Sending(store, store.runs.request(self.id, key, signal), signal, asked_by).send()

    async def token(self, ttl_s: float = DEFAULT_TTL_S) -> str:
        """A secret with which a web page can follow, message and answer this run, and no more."""
        return (await RunTokens(self._store.tokens).mint(await self._header(), ttl_s)).secret

    async def fork(
        self, *, round: int | None = None, message: str | None = None, by: str = ANONYMOUS
    ) -> "AsyncRunHandle":
        """Start a new run from the end of a round. No write of this run is made again."""
        store, runs = self._store, self._store.runs
        source = (await take_snapshot(store, self.id)).runs[0]
        run, _ = source.rebuild()
        job, now_ms = run.job, store.clock.now_ms()
        for action in await runs.left_running(self.id) if run.ledger.left_running else ():
            raise refusal_while_running(action)
        if (manifest := await store.fleet.manifest(job.agent)) is None:
            raise Rejected("no_such_agent", f"No worker has registered the agent {job.agent}.")
        manifest = manifest.choosing(job.model)
        current = {"queue": manifest.queue, "versions": manifest.versions, "traceparent": None}
        job = job.model_copy(
            update={"run_id": runs.new_id(), "batch_id": None, "start_at_ms": None, **current}
        )
        below = await runs_below(store, run)
        history = forks.history(source.records, below, round, job.run_id, now_ms)
        if message is not None:
            history.append((now_ms, checked_message(message, by, job, manifest, self._scrubber)))
        fork_id = await runs.submit(job, None, source.files, history=history)
        return AsyncRunHandle(store, fork_id, self._scrubber)

    async def export(self, path: str | os.PathLike[str]) -> None:
        """Write the whole run, with its sub-agents' runs, to a JSON file."""
        data = encode(await export_snapshot(self._store, self.id))
        await self._store.offload(partial(write_atomically, Path(path), data))

    async def log(
        self,
        *,
        after: str | None = None,
        last: int | None = None,
        before: str | None = None,
        limit: int = 1000,
    ) -> list[LogEntry]:
        """Entries, oldest first: `after` a cursor, or the `last` N (`before` an action)."""
        await self._header()
        if last is None and before is None:
            entries, _ = await entries_after(self._store.runs, self.id, after, max(0, limit))
            return entries
        if after is not None:
            raise Rejected("invalid_cursor", "Give either `after`, or `last` and `before`.")
        most = limit if last is None else last
        return await last_entries(self._store.runs, self.id, max(0, most), before)

    async def packet(self) -> Packet | None:
        """The current ending, or None while the run is live."""
        header, packet = await self._store.runs.outcome(self.id)
        self._seen_version = header.version
        return packet

    async def wait(self, timeout: float | None = None, *, final: bool = False) -> Packet:
        """Wait for an ending; with `final`, for one with no open handoff."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        runs = self._store.runs
        read = partial(runs.outcome, self.id, final)
        header, packet = await read()
        while not (packet and (packet.final or not final)):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"Run {self.id} is still {header.state} after {timeout:g} s.")
            ending = partial(runs.await_ending, self.id, header.version)
            header, packet = await self._read_after(ending, read, deadline)
        self._seen_version = header.version
        return packet

    async def events(
        self, *, after: str | None = None, chat: bool = False
    ) -> AsyncGenerator[Event, None]:
        """Replay the run's events, or those after a cursor, then follow it to its ending.

        `chat` adds the messages and answers. Its cursors suit only a stream that has it too.
        """
        seen = _read_cursor(after)
        header = await self._header()
        runs, (version, position, _) = self._store.runs, seen
        if version > header.version:
            raise Rejected("invalid_cursor", f"Run {self.id} has had no event {after}.")
        while True:
            read = partial(runs.read_page, self.id, f"{version}-{position}")
            page = await self._retrying(read)
            async for item, events in self._with_events(page.items, chat):
                for index, event in enumerate(events):
                    if (item.version, item.position, index) > seen:
                        yield event
                version, position = item.version, item.position + 1
            if page.next_start:
                continue
            if header.version < version:  # the log has moved on since the header was read
                header = await self._retrying(self._header)
            if header.at_rest and header.version <= version:
                self._seen_version = header.version
                return
            next_item = partial(runs.await_item, self.id, version)
            while text := await self._retrying(partial(next_item, max(0, position - 1))):
                for index, event in enumerate(await self._events_at(text, chat)):
                    if (version, text.position, index) > seen:
                        yield event
                position = text.position + 1
            header = await self._retrying(self._header)

    async def trace(self) -> list[TraceRow]:
        """A row for each step so far."""
        return (await read_story(self._store, await self._header())).rows

    async def timeline(self) -> Timeline:
        """Where the run's time and money went."""
        return (await read_story(self._store, await self._header())).timeline

    async def value(self, name: str) -> Value:
        """One value, whole: `prompt`, `data`, `answer`, `1-1.result`, or any that a row names."""
        await self._header()
        return await read_value(self._store.runs, self.id, name)

    async def request(self, *, round: int, attempt: int | None = None) -> dict[str, Json]:
        """The body that the model was sent in a round, with no secret.

        A round may send several, which `requests` lists. By default this is the last.
        """
        return await (await read_requests(self._store, self.id, round)).body(
            attempt, self._scrubber
        )

    async def requests(self, *, round: int) -> list[RequestAttempt]:
        """Each request of a round, and what came of it: retries, repairs and fallbacks too."""
        return (await read_requests(self._store, self.id, round)).attempts

    async def _with_events(
        self, items: list[LogItem], chat: bool
    ) -> AsyncIterator[tuple[LogItem, list[Event]]]:
        """Each item with its events. Items in sub-agents' logs are read a few at a time."""
        events_at = partial(self._events_at, chat=chat)
        for start in range(0, len(items), POINTERS_AT_ONCE):
            some = items[start : start + POINTERS_AT_ONCE]
            pointers = [item for item in some if item.kind == "child"]
            below = iter(await self._store.each(events_at, pointers))
            for item in some:
                yield item, next(below) if item.kind == "child" else await events_at(item)

    async def _events_at(self, item: LogItem, chat: bool) -> list[Event]:
        run_id, source = self.id, item
        if item.kind == "child":
            if not (found := await self._retrying(partial(self._store.runs.pointed_at, item))):
                return []
            run_id, source = found
        parsed = parse(Deltas, source.text) if source.position else parse(Record, source.text)
        return [
            Event(type=type, cursor=f"{item.version}-{item.position}-{i}", run_id=run_id, data=data)
            for i, (type, data) in enumerate(events_in(parsed, source.version, chat))
        ]

    async def _header(self) -> RunHeader:
        return await self._store.runs.header(self.id)

    async def _read_after(
        self,
        waiting: Callable[[float], Awaitable[None]],
        read: Callable[[], Awaitable[T]],
        deadline: float,
    ) -> T:
        async def wait_and_read() -> T:
            await waiting(deadline - time.monotonic())
            return await read()

        return await self._retrying(wait_and_read, deadline)

    async def _retrying(self, read: Callable[[], Awaitable[T]], deadline: float = math.inf) -> T:
        return await through_outages(self._store, read, deadline)


def _read_cursor(cursor: str | None) -> tuple[int, int, int]:
    if cursor is None:
        return 1, 0, -1
    if not (match := CURSOR.fullmatch(str(cursor))):
        raise Rejected("invalid_cursor", f"{cursor!r} is not the cursor of an event.")
    return int(match[1]), int(match[2]), int(match[3])
