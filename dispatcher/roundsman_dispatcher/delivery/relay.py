"""The outbox relay, which takes deliveries from the outbox and passes them to senders."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import attrgetter

from roundsman.core.errors import StoreUnavailable
from roundsman.core.sinks import Notify, Sink, Webhook
from roundsman.runtime.logs import get_logger
from roundsman.runtime.messages import broker_url
from roundsman.runtime.settings import Settings
from roundsman.store.outbox import Delivery
from roundsman.store.store import Store
from roundsman_dispatcher.delivery.notifying import NotifySender
from roundsman_dispatcher.delivery.senders import BrokerSender, WebhookSender, safe_message

BATCH = 32
DEADLINE_S: float = 10
HOLD_MS = 15_000
"""After this long with no report, any dispatcher may take the delivery again."""
IDLE_S = 0.5

Sender = WebhookSender | BrokerSender | NotifySender

logger = get_logger(__name__)


class OutboxRelay:
    """A background task that sends one batch at a time to each sink. No sink blocks another."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._outbox = store.outbox
        self._settings = settings
        self._senders: dict[str, Sender] = {}
        self._batches: dict[str, asyncio.Task[None]] = {}

    async def run_forever(self) -> None:
        this_task = asyncio.current_task()
        assert this_task is not None
        try:
            async with asyncio.TaskGroup() as tasks:
                arrival = tasks.create_task(self._await_delivery())
                while not this_task.cancelling():  # a call to Redis can swallow a cancel
                    await self._start_batches(tasks)
                    await asyncio.wait(
                        [arrival, *self._batches.values()], return_when=asyncio.FIRST_COMPLETED
                    )
                    if arrival.done():
                        arrival = tasks.create_task(self._await_delivery())
                raise asyncio.CancelledError
        finally:
            for sender in self._senders.values():
                await sender.close()

    async def _await_delivery(self) -> None:
        try:
            await self._outbox.await_delivery(IDLE_S)
        except Exception:  # the next `take` meets the same error, and logs it
            await asyncio.sleep(IDLE_S)

    async def _start_batches(self, tasks: asyncio.TaskGroup) -> None:
        self._batches = {sink: batch for sink, batch in self._batches.items() if not batch.done()}
        with _logging_errors("could not read the outbox"):
            deliveries = await self._outbox.take(most=BATCH, hold_ms=HOLD_MS, skip=self._batches)
            for sink_id, batch in groupby(deliveries, attrgetter("sink_id")):
                self._batches[sink_id] = tasks.create_task(self._deliver_all(list(batch)))

    async def _deliver_all(self, deliveries: list[Delivery]) -> None:
        await asyncio.gather(*map(self._deliver, deliveries))

    async def _deliver(self, delivery: Delivery) -> None:
        if failure := await self._attempt(delivery):
            # `parcel` is the documented name of this log field.
            logger.warning(
                "delivery failed", sink=delivery.sink.label, parcel=delivery.id, error=failure
            )
        with _logging_errors("could not record a delivery"):
            await self._outbox.report(delivery, failure)

    async def _attempt(self, delivery: Delivery) -> str | None:
        """Try one delivery. Return why it failed, or None."""
        try:
            async with asyncio.timeout(DEADLINE_S):
                await self._sender_for(delivery.sink).deliver(delivery)
        except TimeoutError:
            return "no answer in time"
        except Exception as error:
            return safe_message(error)
        return None

    def _sender_for(self, sink: Sink) -> Sender:
        if sink.id not in self._senders:
            self._senders[sink.id] = self._new_sender(sink)
        return self._senders[sink.id]

    def _new_sender(self, sink: Sink) -> Sender:
        match sink:
            case Webhook():
                return WebhookSender(sink)
            case Notify():
                return NotifySender(sink, self._settings.public_url)
        return BrokerSender(sink, broker_url(self._settings))


@contextmanager
def _logging_errors(event: str) -> Iterator[None]:
    """Log an error and go on. The deliveries stay in the outbox, and fall due again."""
    try:
        yield
    except StoreUnavailable:
        pass  # the tick logs an outage
    except Exception as error:
        logger.error(event, error=safe_message(error))
