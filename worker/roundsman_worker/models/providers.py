"""Calls hosted models: one attempt, with a deadline and a classified error."""

import asyncio
import threading

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.core.values import encodable, one_line
from roundsman.runtime.scrubbing import MASK
from roundsman_worker.models.adapters import ADAPTERS
from roundsman_worker.models.adapters.base import Adapter
from roundsman_worker.models.cloud_endpoint import CloudEndpoint
from roundsman_worker.models.clouds.base import LoginUnavailable
from roundsman_worker.models.config import api_key, extra, vendor
from roundsman_worker.models.endpoints import Endpoint, KeyEndpoint
from roundsman_worker.models.errors import BrokenStream, ProviderError
from roundsman_worker.models.events import Events
from roundsman_worker.models.interface import ModelError, OnDelta, Reply, Request

MAX_MESSAGE_CHARS = 300
MIN_SECRET_CHARS = 6
"""The shortest key that is masked. A shorter one is a placeholder, and matches ordinary words."""
LINGER_S = 5
"""How long a stream may stay open after its terminal event, to send a last count."""


class Providers:
    """The `Provider` for all hosted models. `ask` and `close` belong to one event loop."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[object, ...], Endpoint] = {}
        self._lock = threading.Lock()

    def prepare(self, model: Model) -> None:
        """Make the model's client. Raises `SetupError` if it has no login."""
        self._endpoint(model, api_key(model)).prepare()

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
            endpoint = self._endpoints.get(_endpoint_key(model, key))
            endpoint = endpoint or await asyncio.to_thread(self._endpoint, model, key)
            adapter = ADAPTERS[model.protocol](request, on_delta, endpoint.quirks)
        except Exception as error:
            message = _safe_message(f"Could not make the request: {error!r}", secrets)
            raise ModelError("refused", message) from None
        await self._log_in(endpoint, model, secrets)
        secrets += endpoint.secrets
        try:
            return await _get_reply(endpoint, adapter)
        except Exception as error:
            # The cause is dropped, since its text and its request may hold the key.
            raise _as_model_error(error, adapter, [*secrets, *endpoint.secrets]) from None

    async def close(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].close()

    async def _log_in(self, endpoint: Endpoint, model: Model, secrets: list[object]) -> None:
        """No request has been sent yet, so no failure here is billed."""
        limit_s = min(model.idle_timeout_s, model.timeout_s)
        try:
            async with asyncio.timeout(limit_s):
                await endpoint.log_in()
        except TimeoutError:
            raise ModelError("unavailable", f"The login took more than {limit_s:g} s.") from None
        except SetupError as error:
            message = _safe_message(str(error), [*secrets, *endpoint.secrets])
            is_down = isinstance(error, LoginUnavailable)
            raise ModelError("unavailable" if is_down else "auth", message) from None

    def _endpoint(self, model: Model, key: str | None) -> Endpoint:
        endpoint_key = _endpoint_key(model, key)
        with self._lock:
            if endpoint_key not in self._endpoints:
                kind = CloudEndpoint if model.cloud else KeyEndpoint
                self._endpoints[endpoint_key] = kind(model, key)
            return self._endpoints[endpoint_key]


def _endpoint_key(model: Model, key: str | None) -> tuple[object, ...]:
    # At a cloud, the model decides the client, the region and what the server supports.
    return model.spec if model.cloud else vendor(model), model.base_url, key, model.vault


async def _get_reply(endpoint: Endpoint, adapter: Adapter) -> Reply:
    deadline = asyncio.get_running_loop().time() + adapter.request.model.timeout_s
    while not adapter.ended:
        try:
            await _stream(endpoint, adapter, deadline)
        except ProviderError as error:
            # Only a request that cost nothing can be sent again under the same hold.
            if not (_is_free(error, adapter) and adapter.repair(error)):
                raise
        except BrokenStream:
            if not adapter.ended:
                raise
    return adapter.reply()


async def _stream(endpoint: Endpoint, adapter: Adapter, deadline: float) -> None:
    model, now = adapter.request.model, asyncio.get_running_loop().time

    def on_events(events: Events) -> None:
        had_ended = adapter.ended
        adapter.read(events)
        if adapter.ended != had_ended and not timer.expired():
            linger_s = min(model.idle_timeout_s, LINGER_S)
            timer.reschedule(min(now() + linger_s, deadline) if adapter.ended else deadline)

    try:
        async with asyncio.timeout_at(deadline) as timer:
            await endpoint.stream(adapter.request, adapter.path, adapter.body(), on_events)
    except TimeoutError:
        raise BrokenStream(f"The reply took more than {model.timeout_s:g} s.") from None
    if not adapter.ended:
        raise BrokenStream("The stream ended before the reply did.")


def _is_free(error: ProviderError, adapter: Adapter) -> bool:
    return error.is_rejection and not (adapter.has_output or adapter.usage)


def _as_model_error(error: Exception, adapter: Adapter, secrets: list[object]) -> ModelError:
    if not isinstance(error, ProviderError | BrokenStream):
        error = BrokenStream(f"Could not read the stream: {type(error).__name__}: {error}")
    message = _safe_message(str(error), secrets)
    if isinstance(error, BrokenStream):
        return ModelError("unavailable", message, billed=error.billed, usage=adapter.usage)
    return ModelError(
        error.kind,
        message,
        billed=not _is_free(error, adapter),
        usage=adapter.usage,
        retry_after_s=error.retry_after_s,
        token_limit=error.token_limit,
    )


def _safe_message(message: str, secrets: list[object]) -> str:
    # Word by word, since a header such as "Bearer KEY" may be quoted without its scheme.
    for word in (word for secret in secrets if secret for word in str(secret).split()):
        if len(word) >= MIN_SECRET_CHARS:
            message = message.replace(word, MASK)
    return one_line(encodable(message), MAX_MESSAGE_CHARS)
