"""Empties the outbox. Each sink has one batch under way at a time, and waits for no other."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter

from roundsman.core.errors import StoreUnavailable
from roundsman.core.sinks import Sink, Webhook
from roundsman.runtime.logs import get_logger
from roundsman.runtime.messages import broker_url
from roundsman.runtime.settings import Settings
from roundsman.store.outbox import Delivery
from roundsman.store.store import Store
from roundsman_dispatcher.delivery.brokers import BrokerCarrier
from roundsman_dispatcher.delivery.failures import explain
from roundsman_dispatcher.delivery.webhooks import WebhookCarrier

BATCH = 32
DEADLINE_S: float = 10
HOLD_MS = 15_000
"""After this long with no report, any dispatcher may take the parcel again."""
IDLE_S = 0.5

Carrier = WebhookCarrier | BrokerCarrier

logger = get_logger(__name__)


class OutboxRelay:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._outbox = store.outbox
        self._broker_url = broker_url(settings)
        self._carriers: dict[str, Carrier] = {}
        self._batches: dict[str, asyncio.Task[None]] = {}

    async def run_forever(self) -> None:
        duty = asyncio.current_task()
        assert duty is not None
        try:
            async with asyncio.TaskGroup() as tasks:
                post = tasks.create_task(self._await_post())
                while not duty.cancelling():  # a call to Redis can swallow a cancel
                    await self._start_batches(tasks)
                    await asyncio.wait(
                        [post, *self._batches.values()], return_when=asyncio.FIRST_COMPLETED
                    )
                    if post.done():
                        post = tasks.create_task(self._await_post())
                raise asyncio.CancelledError
        finally:
            for carrier in self._carriers.values():
                await carrier.close()

    async def _await_post(self) -> None:
        try:
            await self._outbox.await_post(IDLE_S)
        except Exception:  # the next take meets the same trouble, and tells of it
            await asyncio.sleep(IDLE_S)

    async def _start_batches(self, tasks: asyncio.TaskGroup) -> None:
        self._batches = {sink: batch for sink, batch in self._batches.items() if not batch.done()}
        with _surviving("could not read the outbox"):
            parcels = await self._outbox.take(most=BATCH, hold_ms=HOLD_MS, skip=self._batches)
            for sink_id, batch in groupby(parcels, attrgetter("sink_id")):
                self._batches[sink_id] = tasks.create_task(self._carry_all(list(batch)))

    async def _carry_all(self, parcels: list[Delivery]) -> None:
        await asyncio.gather(*map(self._carry, parcels))

    async def _carry(self, parcel: Delivery) -> None:
        if failure := await self._attempt(parcel):
            logger.warning(
                "delivery failed", sink=parcel.sink.label, parcel=parcel.id, error=failure
            )
        with _surviving("could not record a delivery"):
            await self._outbox.report(parcel, failure)

    async def _attempt(self, parcel: Delivery) -> str | None:
        """Why it failed, if it did."""
        try:
            async with asyncio.timeout(DEADLINE_S):
                await self._carrier_for(parcel.sink).deliver(parcel)
        except TimeoutError:
            return "no answer in time"
        except Exception as error:
            return explain(error)
        return None

    def _carrier_for(self, sink: Sink) -> Carrier:
        if sink.id not in self._carriers:
            self._carriers[sink.id] = (
                WebhookCarrier(sink)
                if isinstance(sink, Webhook)
                else BrokerCarrier(sink, self._broker_url)
            )
        return self._carriers[sink.id]


@contextmanager
def _surviving(event: str) -> Iterator[None]:
    """The parcels stay in the outbox, and fall due again."""
    try:
        yield
    except StoreUnavailable:
        pass  # the tick logs an outage
    except Exception as error:
        logger.error(event, error=explain(error))
