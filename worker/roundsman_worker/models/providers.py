"""Calls hosted models through their SDKs: one attempt, with deadlines and classified errors."""

import asyncio
import json
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

import httpx2

from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import Usage
from roundsman.core.model import Model
from roundsman.core.values import encodable, one_line
from roundsman.runtime.scrubbing import MASK
from roundsman_worker.models.adapters import ADAPTERS
from roundsman_worker.models.adapters.base import Adapter, Object
from roundsman_worker.models.config import api_key, base_url, extra, is_vendor_host, vendor
from roundsman_worker.models.errors import BrokenStream, ProviderError
from roundsman_worker.models.interface import ModelError, OnDelta, Reply, Request

CONNECT_TIMEOUT_S = 10
NO_KEY = "no-key"
"""A placeholder. With no key at all, an SDK would look for credentials in the environment."""

_REDIRECTED = "The server redirects, which is not followed: set base_url to the final address."
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)

MAX_MESSAGE_CHARS = 300
MIN_SECRET_CHARS = 6
"""The shortest key that is masked. A shorter one is a placeholder, and matches ordinary words."""
LINGER_S = 5
"""How long a stream may stay open after its terminal event, to send a last count."""


class Endpoint:
    """An SDK client for one server and one key. Creating it is slow, since it imports the SDK."""

    def __init__(self, model: Model, key: str | None) -> None:
        self.quirks: set[str] = set()
        self._sdk = sdk = import_module(vendor(model))
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        arguments = {
            "api_key": key or NO_KEY,
            "base_url": base_url(model),
            "max_retries": 0,
            "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S),
            # A redirect would take the prompt, and a key in any header but one, to any host.
            "http_client": sdk.DefaultAsyncHttpxClient(limits=limits, follow_redirects=False),
        }
        self._keeps_alive = False
        self._client: Any
        self._auth: Object = {}
        if model.protocol == "anthropic":
            self._client = sdk.AsyncAnthropic(**arguments, open_telemetry=False)
        else:
            self._client = sdk.AsyncOpenAI(**arguments)
            self._auth = {"security": {"bearer_auth": True}}  # Never the admin key.
        if not is_vendor_host(model):
            # The SDKs read these from the environment, and have no argument that says not to.
            self._client._custom_headers = {}
            self._client.organization = self._client.project = None

    async def stream(
        self, model: Model, path: str, body: Object, on_event: Callable[[Object], None]
    ) -> None:
        """Send a request, and pass on its events as dicts. Typed events cost far more CPU."""
        sdk = self._sdk
        content = encodable(json.dumps(body, ensure_ascii=False, separators=(",", ":"))).encode()
        headers = {} if self._keeps_alive else {"Connection": "close"}
        headers |= extra(model, "extra_headers")
        try:
            async with await self._client.post(
                path,
                content=content,
                options={"headers": headers, "params": extra(model, "extra_query"), **self._auth},
                cast_to=object,
                stream=True,
                stream_cls=sdk.AsyncStream[object],
            ) as events:
                # llama.cpp offers to keep the connection, then closes it under the next request.
                self._keeps_alive = events.response.headers.get("server") != "llama.cpp"
                async for event in events:
                    on_event(event)
        except sdk.APIConnectionError as error:
            cause = error.__cause__ or error
            billed = not isinstance(cause, _NEVER_SENT)
            what = "Lost the connection to" if billed else "Could not connect to"
            why = str(cause) or type(cause).__name__
            host = self._client.base_url.netloc.decode()
            raise BrokenStream(f"{what} {host}: {why}", billed=billed) from None
        except sdk.APIError as error:
            response = getattr(error, "response", None)
            if response is None or response.is_success:
                raise ProviderError(error.body) from None
            details = _REDIRECTED if response.is_redirect else error.body
            raise ProviderError(details, response.status_code, response.headers) from None

    async def close(self) -> None:
        await self._client.close()


class Providers:
    """The `Provider` for all hosted models. `ask` and `close` belong to one event loop."""

    def __init__(self) -> None:
        self._endpoints: dict[tuple[str, str | None, str | None], Endpoint] = {}
        self._lock = threading.Lock()

    def prepare(self, model: Model) -> None:
        """Import the model's SDK and make its client. Raises `SetupError` if its key is missing."""
        self._endpoint(model, api_key(model))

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
        try:
            return await _get_reply(endpoint, adapter)
        except Exception as error:
            # The cause is dropped, since its text and its request may hold the key.
            raise _as_model_error(error, adapter.usage, secrets) from None

    async def close(self) -> None:
        while self._endpoints:
            await self._endpoints.popitem()[1].close()

    def _endpoint(self, model: Model, key: str | None) -> Endpoint:
        endpoint_key = _endpoint_key(model, key)
        with self._lock:
            if endpoint_key not in self._endpoints:
                self._endpoints[endpoint_key] = Endpoint(model, key)
            return self._endpoints[endpoint_key]


def _endpoint_key(model: Model, key: str | None) -> tuple[str, str | None, str | None]:
    return vendor(model), model.base_url, key


async def _get_reply(endpoint: Endpoint, adapter: Adapter) -> Reply:
    deadline = asyncio.get_running_loop().time() + adapter.request.model.timeout_s
    while not adapter.ended:
        try:
            await _stream(endpoint, adapter, deadline)
        except ProviderError as error:
            # Only an HTTP error is free, so only that is worth a second request here.
            repairable = error.status and error.kind == "refused"
            if not (repairable and adapter.repair(error)):
                raise
        except BrokenStream:
            if not adapter.ended:
                raise
    return adapter.reply()


async def _stream(endpoint: Endpoint, adapter: Adapter, deadline: float) -> None:
    model, now = adapter.request.model, asyncio.get_running_loop().time

    def next_event_due() -> float:
        wait_s = min(model.idle_timeout_s, LINGER_S) if adapter.ended else model.idle_timeout_s
        return min(now() + wait_s, deadline)

    def on_event(event: Object) -> None:
        adapter.read(event)
        if not (adapter.is_ping(event) or timer.expired()):
            timer.reschedule(next_event_due())

    try:
        async with asyncio.timeout_at(next_event_due()) as timer:
            await endpoint.stream(model, adapter.path, adapter.body(), on_event)
    except TimeoutError:
        if timer.when() == deadline:
            raise BrokenStream(f"The reply took more than {model.timeout_s:g} s.") from None
        raise BrokenStream(f"The model sent nothing for {model.idle_timeout_s:g} s.") from None
    if not adapter.ended:
        raise BrokenStream("The stream ended before the reply did.")


def _as_model_error(error: Exception, usage: Usage | None, secrets: list[object]) -> ModelError:
    if not isinstance(error, ProviderError | BrokenStream):
        error = BrokenStream(f"Could not read the stream: {type(error).__name__}: {error}")
    message = _safe_message(str(error), secrets)
    if isinstance(error, ProviderError):
        return ModelError(
            error.kind,
            message,
            billed=error.status is None,
            usage=usage,
            retry_after_s=error.retry_after_s,
        )
    return ModelError("unavailable", message, billed=error.billed, usage=usage)


def _safe_message(message: str, secrets: list[object]) -> str:
    # Word by word, since a header such as "Bearer KEY" may be quoted without its scheme.
    for word in (word for secret in secrets if secret for word in str(secret).split()):
        if len(word) >= MIN_SECRET_CHARS:
            message = message.replace(word, MASK)
    return one_line(encodable(message), MAX_MESSAGE_CHARS)
