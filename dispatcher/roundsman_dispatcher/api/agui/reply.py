"""The reply to an AG-UI request: what the run does, until it ends or needs a person."""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing

from ag_ui import core as agui
from ag_ui.encoder import EventEncoder

from roundsman import Event
from roundsman.core.log import Record
from roundsman.core.views.events import events_in
from roundsman.store.formats import parse
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.api.agui.interrupts import Standstill, standstill
from roundsman_dispatcher.api.agui.request import Input, Taken
from roundsman_dispatcher.api.agui.transcript import Transcript
from roundsman_dispatcher.api.visitors import as_shown_to

PAST_ANY_INDEX = 10**9


def _encoded(event: agui.BaseEvent) -> bytes:
    return EventEncoder().encode(event).encode()


CUT_SHORT = _encoded(
    agui.RunErrorEvent(
        code="cut_short",
        message="The token has lapsed, or the store is unavailable. The run may go on: ask again.",
    )
)


class Reply:
    """The events that answer one request."""

    def __init__(self, caller: Access, input: Input, taken: Taken) -> None:
        self._caller, self._input, self._taken = caller, input, taken
        self._run_id = taken.run.id
        self._transcript = Transcript(self._run_id)
        self._read = (0, 0, 0)
        """The cursor of the last event that was read."""

    async def encoded(self) -> AsyncGenerator[bytes, None]:
        async with aclosing(self._events()) as events:
            async for event in events:
                yield _encoded(event)

    async def _events(self) -> AsyncGenerator[agui.BaseEvent, None]:
        input, transcript = self._input, self._transcript
        yield agui.RunStartedEvent(
            thread_id=input.thread_id,
            run_id=input.run_id,
            protocol_version=agui.PROTOCOL_VERSION,
            metadata={"roundsman_run_id": self._run_id},
        )
        async for event in self._stored(through=self._taken.version):
            list(self._translated(event))  # the client is sent only those that it lacks
        for each in transcript.catch_up(input.messages, self._taken.sent):
            yield each

        async with aclosing(self._until_standstill()) as news:
            async for item in news:
                if isinstance(item, Standstill):
                    for each in (*transcript.drop_live_text(), self._last_event(item)):
                        yield each
                elif item.data.get("role") != "user":  # a client has what its user wrote
                    for each in self._translated(item):
                        yield each

    def _translated(self, event: Event) -> Iterator[agui.BaseEvent]:
        if event.run_id == self._run_id and (shown := as_shown_to(self._caller, event)):
            yield from self._transcript.apply(shown)

    async def _until_standstill(self) -> AsyncGenerator[Event | Standstill, None]:
        handle = self._caller.client.run(self._run_id)
        found, version = await self._look()
        while found is None:
            after = "-".join(map(str, self._read))
            async with aclosing(handle.events(after=after, chat=True)) as events:
                async for event in events:
                    self._read = _position(event.cursor)
                    yield event
                    if _may_stand_still(event, self._run_id):
                        found, version = await self._look()
                        if found:
                            break
                else:
                    found, version = await self._look()
        async for event in self._stored(through=version):  # the run may be ahead of its reader
            yield event
        yield found

    async def _look(self) -> tuple[Standstill | None, int]:
        run = await self._caller.header(self._run_id)
        return await standstill(self._caller, run), run.version

    async def _stored(self, through: int) -> AsyncIterator[Event]:
        """The events of the records that are yet to be read, up to a version. It never waits."""
        async for item in self._caller.store.runs.records(self._run_id, max(1, self._read[0])):
            if item.version > through:
                break
            events = events_in(parse(Record, item.text), item.version, chat=True)
            for index, (type, data) in enumerate(events):
                if (item.version, 0, index) > self._read:
                    cursor = f"{item.version}-0-{index}"
                    yield Event(type=type, cursor=cursor, run_id=self._run_id, data=data)
        self._read = (through, 0, PAST_ANY_INDEX)

    def _last_event(self, found: Standstill) -> agui.BaseEvent:
        thread_id, run_id, packet = self._input.thread_id, self._input.run_id, found.ending
        if packet is None:
            paused = agui.RunFinishedInterruptOutcome(interrupts=found.interrupts)
            return agui.RunFinishedEvent(thread_id=thread_id, run_id=run_id, outcome=paused)
        if packet.ok:
            outcome = agui.RunFinishedSuccessOutcome()
            return agui.RunFinishedEvent(
                thread_id=thread_id, run_id=run_id, outcome=outcome, result=packet.output
            )
        message = "The agent has stopped." if self._caller.is_visitor else packet.detail
        return agui.RunErrorEvent(code=packet.reason, message=message)


def _may_stand_still(event: Event, run_id: str) -> bool:
    """Whether the run, or a sub-agent, has just begun to wait, or a sub-agent has ended."""
    if event.type != "transition":
        return False
    is_working = event.data["to"] in ("ready", "deciding", "executing")
    return bool(event.data["to"] == "waiting" or (event.run_id != run_id and not is_working))


def _position(cursor: str) -> tuple[int, int, int]:
    version, position, index = map(int, cursor.split("-"))
    return version, position, index
