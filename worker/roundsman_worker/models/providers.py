"""Asks any model: one attempt, within its deadlines, with any failure classified."""

import asyncio
import threading

from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import Usage
from roundsman.core.model import Model, Protocol
from roundsman.core.values import encodable, one_line
from roundsman.runtime.scrubbing import MASK
from roundsman_worker.models.adapter import Adapter, Object
from roundsman_worker.models.chat import Chat
from roundsman_worker.models.contract import ModelError, OnDelta, Reply, Request
from roundsman_worker.models.endpoint import Endpoint, sdk_name
from roundsman_worker.models.errors import BrokenStream, Complaint
from roundsman_worker.models.keys import api_key
from roundsman_worker.models.messages import Messages
from roundsman_worker.models.options import extra
from roundsman_worker.models.responses import Responses

MAX_MESSAGE_CHARS = 300
MIN_SECRET_CHARS = 6
"""Anything shorter is a stand-in, and would be found inside ordinary words."""
LINGER_S = 5
"""How long a stream may stay open after its terminal event, to send a last count."""

_EXCHANGES: dict[Protocol, type[Adapter]] = {
    "openai": Responses,
    "openai-chat": Chat,
    "anthropic": Messages,
}


class Providers:
    """Keeps one client per endpoint and key. `ask` and `close` belong to one event loop."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[str, str | None, str | None], Endpoint] = {}
        self._making = threading.Lock()

    def prepare(self, model: Model) -> None:
        """Import the model's SDK and make its client. Raises `SetupError` if its key is missing."""
        self._make(model, api_key(model))

    async def ask(self, request: Request, on_delta: OnDelta) -> Reply:
        """Make one attempt. Raises `ModelError`; cancelling it closes the request."""
        model = request.model
        try:
            key = api_key(model)
        except SetupError as error:
            raise ModelError("auth", str(error)) from None
        secrets = [key, *extra(model, "extra_headers").values()]
        secrets += extra(model, "extra_query").values()
        try:
            endpoint = self._endpoints.get(_address(model, key))
            endpoint = endpoint or await asyncio.to_thread(self._make, model, key)
            exchange = _EXCHANGES[model.protocol](request, on_delta, endpoint.quirks)
        except Exception as error:
            message = _told(f"Could not make the request: {error!r}", secrets)
            raise ModelError("refused", message) from None
        try:
            return await _converse(endpoint, exchange)
        except Exception as error:
            # The cause stays behind: its text and its request may hold the key.
            raise _classified(error, exchange.usage, secrets) from None

    async def close(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].close()

    def _make(self, model: Model, key: str | None) -> Endpoint:
        address = _address(model, key)
        with self._making:
            if address not in self._endpoints:
                self._endpoints[address] = Endpoint(model, key)
            return self._endpoints[address]


def _address(model: Model, key: str | None) -> tuple[str, str | None, str | None]:
    return sdk_name(model), model.base_url, key


async def _converse(endpoint: Endpoint, exchange: Adapter) -> Reply:
    deadline = asyncio.get_running_loop().time() + exchange.request.model.timeout_s
    while not exchange.ended:
        try:
            await _stream(endpoint, exchange, deadline)
        except Complaint as complaint:
            # Only an HTTP error is free, so only that is worth a second request here.
            mendable = complaint.status and complaint.trouble == "refused"
            if not (mendable and exchange.mend(complaint)):
                raise
        except BrokenStream:
            if not exchange.ended:
                raise
    return exchange.reply()


async def _stream(endpoint: Endpoint, exchange: Adapter, deadline: float) -> None:
    model, now = exchange.request.model, asyncio.get_running_loop().time

    def next_event_due() -> float:
        patience_s = min(model.idle_timeout_s, LINGER_S) if exchange.ended else model.idle_timeout_s
        return min(now() + patience_s, deadline)

    def on_event(event: Object) -> None:
        exchange.read(event)
        if not (exchange.is_ping(event) or timer.expired()):
            timer.reschedule(next_event_due())

    try:
        async with asyncio.timeout_at(next_event_due()) as timer:
            await endpoint.stream(model, exchange.path, exchange.body(), on_event)
    except TimeoutError:
        if timer.when() == deadline:
            raise BrokenStream(f"The reply took more than {model.timeout_s:g} s.") from None
        raise BrokenStream(f"The model sent nothing for {model.idle_timeout_s:g} s.") from None
    if not exchange.ended:
        raise BrokenStream("The stream ended before the reply did.")


def _classified(error: Exception, usage: Usage | None, secrets: list[object]) -> ModelError:
    if isinstance(error, Complaint):
        return ModelError(
            error.trouble,
            _told(str(error), secrets),
            billed=error.status is None,
            usage=usage,
            retry_after_s=error.retry_after_s,
        )
    if not isinstance(error, BrokenStream):
        error = BrokenStream(f"Could not read the stream: {type(error).__name__}: {error}")
    return ModelError("unavailable", _told(str(error), secrets), billed=error.billed, usage=usage)


def _told(message: str, secrets: list[object]) -> str:
    # Word by word, since a header such as "Bearer KEY" may be quoted without its scheme.
    for word in (word for secret in secrets if secret for word in str(secret).split()):
        if len(word) >= MIN_SECRET_CHARS:
            message = message.replace(word, MASK)
    return one_line(encodable(message), MAX_MESSAGE_CHARS)
