"""The sender of `Notify`, which passes a message to Apprise."""

import asyncio
import logging

from roundsman.core.sinks import Notify
from roundsman.store.outbox import Delivery
from roundsman_dispatcher.delivery.messages import Message, Writer
from roundsman_dispatcher.delivery.senders import DeliveryFailed, required_variable


class NotifySender:
    def __init__(self, sink: Notify, public_url: str | None) -> None:
        self._variable, self._writer = sink.url_env, Writer(public_url)
        logging.getLogger("apprise").disabled = True  # it quotes the URL, which is a secret

    async def deliver(self, delivery: Delivery) -> None:
        if message := self._writer.message(delivery):
            await asyncio.to_thread(self._send, message)

    async def close(self) -> None:
        pass

    def _send(self, message: Message) -> None:
        from apprise import Apprise, AppriseAsset  # slow to import, and most fleets have no use

        # A new one each time, since one that is used again sleeps for seconds between messages.
        apprise = Apprise(asset=AppriseAsset(app_id="Roundsman", app_desc="Roundsman"))
        if not apprise.add(required_variable(self._variable)) or len(apprise) != 1:
            raise DeliveryFailed(f"{self._variable} must hold one URL that Apprise knows")
        if not apprise.notify(message.body, message.title, message.severity, body_format="text"):
            raise DeliveryFailed(f"{apprise[0].service_name} did not take the message")
