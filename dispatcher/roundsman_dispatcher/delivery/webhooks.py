"""Posts packets, signed as Standard Webhooks."""

import re
from datetime import UTC, datetime

import httpx2
import standardwebhooks

from roundsman.core.sinks import Webhook
from roundsman.store.outbox import Delivery
from roundsman_dispatcher.delivery.failures import Undelivered, required_variable

# The library skips what is not base64, and would sign with whatever is left.
_SECRET = re.compile(r"(whsec_)?([A-Za-z0-9+/]{4})+([A-Za-z0-9+/]{2,3}={0,2})?")


class WebhookSender:
    def __init__(self, sink: Webhook) -> None:
        self._sink = sink
        # The relay's deadline covers the whole request.
        self._http = httpx2.AsyncClient(timeout=None, follow_redirects=False)

    async def deliver(self, delivery: Delivery) -> None:
        body, now = delivery.packet_json.encode(), datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "user-agent": "roundsman",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self._signer().sign(delivery.id, now, delivery.packet_json),
        }
        # Streamed, so that the reply's body is never read.
        async with self._http.stream(
            "POST", self._sink.url, content=body, headers=headers
        ) as reply:
            if not reply.is_success:
                raise Undelivered(f"HTTP {reply.status_code}")

    async def close(self) -> None:
        await self._http.aclose()

    def _signer(self) -> standardwebhooks.Webhook:
        secret = required_variable(self._sink.secret_env)
        if not _SECRET.fullmatch(secret):
            raise Undelivered(f"{self._sink.secret_env} must be whsec_ and then base64")
        return standardwebhooks.Webhook(secret)
