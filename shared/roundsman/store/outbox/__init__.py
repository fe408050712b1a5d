"""Packets on their way to sinks. Each stays in the outbox until its sink has taken it."""

from collections.abc import Iterable
from dataclasses import dataclass
from types import NoneType

from pydantic import Json as JsonText

from roundsman.core.sinks import Sink
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply


class Delivery(Reply):
    id: str
    """The same in every attempt: the packet's id, with `-closed` once its handoff has closed."""
    sink_id: str
    sink: JsonText[Sink]
    packet_json: str
    group: str | None = None
    """For a message about a handoff, those with the same cause."""
    open_in_group: int = 0
    is_open: bool = False
    """Whether its own handoff is still among them."""
    more: int = 0
    """For a message that stands for all that were over the rate, how many those were."""


@dataclass(frozen=True)
class Outbox:
    db: Database

    async def take(self, *, most: int, hold_ms: int, skip: Iterable[str] = ()) -> list[Delivery]:
        """Up to `most` for each sink that is not in `skip`. Report on each within `hold_ms`."""
        return await self.db.run(
            "outbox/take", list[Delivery], most=most, hold_ms=hold_ms, skip=list(skip)
        )

    async def report(self, delivery: Delivery, failure: str | None = None) -> None:
        await self.db.run(
            "outbox/report",
            NoneType,
            sink=delivery.sink_id,
            delivery=delivery.id,
            failure=failure,
            jitter=self.db.random_fraction(),
        )

    async def discard(self, sink_id: str) -> int:
        """Give up on all that waits for a sink. Return how many deliveries that was."""
        return await self.db.run("outbox/discard", int, sink=sink_id)

    async def await_delivery(self, seconds: float) -> None:
        await self.db.await_signal(self.db.key("delivery_signal"), seconds)
