"""Packets on their way to sinks. Each stays until its sink has taken it."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import TypeAdapter

from roundsman.core.sinks import Sink
from roundsman.store.redis.database import Database

_SINK: TypeAdapter[Sink] = TypeAdapter(Sink)


@dataclass(frozen=True)
class Delivery:
    sink_id: str
    sink: Sink
    id: str
    """The same in every attempt: the packet's id, and `-closed` once its handoff has closed."""
    packet_json: str


@dataclass(frozen=True)
class Outbox:
    db: Database

    async def take(self, *, most: int, hold_ms: int, skip: Iterable[str] = ()) -> list[Delivery]:
        """Up to `most` for each sink that is not in `skip`. Report on each within `hold_ms`."""
        (taken,) = await self.db.run("outbox_take", most=most, hold_ms=hold_ms, skip=list(skip))
        return [Delivery(id, _SINK.validate_json(sink), *parcel) for id, sink, *parcel in taken]

    async def report(self, parcel: Delivery, failure: str | None = None) -> None:
        await self.db.run(
            "outbox_report",
            *([] if failure is None else [failure]),
            sink=parcel.sink_id,
            parcel=parcel.id,
            jitter=self.db.random_fraction(),
        )

    async def discard(self, sink_id: str) -> int:
        (dropped,) = await self.db.run("outbox_discard", sink=sink_id)
        return int(dropped)

    async def await_post(self, seconds: float) -> None:
        await self.db.await_signal(self.db.key("post"), seconds)
