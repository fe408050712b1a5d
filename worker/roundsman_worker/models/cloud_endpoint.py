"""Sends a request through an SDK's own client for a cloud."""

import asyncio
import json
from contextlib import aclosing
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import httpx2

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.core.state.bodies import joined
from roundsman_worker.models.adapters.base import Object
from roundsman_worker.models.clouds import cloud_of
from roundsman_worker.models.clouds.base import Login, LoginUnavailable
from roundsman_worker.models.config import extra, vendor
from roundsman_worker.models.endpoints import (
    CONNECT_TIMEOUT_S,
    Endpoint,
    encoded,
    lost,
    refusal,
    silence,
)
from roundsman_worker.models.events import EventParser, OnEvents
from roundsman_worker.models.interface import OnSend, Request

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
_ON_SEND: ContextVar[OnSend] = ContextVar("on_send")


class CloudEndpoint(Endpoint):
    """The client for one model at a cloud. It is made again whenever the credentials change.

    The SDKs could log in by themselves. But then a failed login would look like a lost request,
    which is billed, and the credentials would be unknown to the masking of errors.
    """

    def __init__(self, model: Model, key: str | None) -> None:
        super().__init__()
        cloud = cloud_of(model)
        assert cloud
        self._cloud, self._key = cloud, key
        self._sdk = import_module(vendor(model))
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        self._http = self._sdk.DefaultAsyncHttpxClient(
            limits=limits, follow_redirects=False, event_hooks={"request": [_report_body]}
        )
        self._arguments: dict[str, Any] = {"max_retries": 0, "http_client": self._http}
        if model.protocol == "anthropic":
            self._arguments["open_telemetry"] = False
        self._client: Any
        self._login = Login()
        self._renewal: asyncio.Task[SetupError | None] | None = None

    def prepare(self) -> None:
        error = self._renew()
        if error and not isinstance(error, LoginUnavailable):
            raise error

    async def log_in(self) -> None:
        if self._login.key:
            return
        # Calls share one renewal, so that a login service that hangs takes up only one thread.
        if not self._renewal or self._renewal.done():
            self._renewal = asyncio.create_task(asyncio.to_thread(self._renew))
        if error := await asyncio.shield(self._renewal):
            raise error

    async def stream(self, request: Request, path: str, body: Object, on_events: OnEvents) -> None:
        model = request.model
        _ON_SEND.set(request.on_send)
        try:
            response = await self._post(model, path, body)
            async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
                parser = EventParser(on_events)
                async for chunk in chunks:
                    parser.feed(chunk)
                parser.close()
        except (self._sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = error if isinstance(error, httpx2.RequestError) else error.__cause__ or error
            if isinstance(cause, httpx2.ReadTimeout):
                raise silence(model) from None
            host = self._client.base_url.netloc.decode()
            raise lost(host, cause, was_sent=not isinstance(cause, _NEVER_SENT)) from None
        except self._sdk.APIStatusError as error:
            raise refusal(error.body, error.response.status_code, error.response.headers) from None

    async def close(self) -> None:
        await self._http.aclose()

    def _renew(self) -> SetupError | None:
        """The error is returned, since every call that waited for it may have been cancelled."""
        try:
            login = self._cloud.log_in(self._key)
            if login != self._login:
                # Requests that are in flight still have the last credentials.
                self.secrets = login.secrets + self._login.secrets
                client = self._cloud.client(self._sdk, login, **self._arguments)
                self._client, self._login = _without_vendor_headers(client), login
        except SetupError as error:
            return error
        except Exception as error:
            return SetupError(f"{self._cloud.model.spec}: {error}")
        return None

    async def _post(self, model: Model, path: str, body: Object) -> Any:
        content = joined(encoded(self._cloud.body(body)))
        options = {
            "headers": extra(model, "extra_headers"),
            "params": extra(model, "extra_query"),
            "timeout": httpx2.Timeout(None, connect=CONNECT_TIMEOUT_S, read=model.idle_timeout_s),
        }
        if model.protocol == "anthropic":
            # Its clients move the model from the body to the URL, so they need it as a dict.
            payload = {"body": json.loads(content)}
        else:
            payload = {"content": content}
            options["security"] = {"bearer_auth": True}  # no admin key
        post = self._client.post
        return await post(path, **payload, options=options, cast_to=httpx2.Response, stream=True)


async def _report_body(sent: httpx2.Request) -> None:
    """An SDK may add a field, or move one to the URL, so the body is taken as it leaves."""
    _ON_SEND.get()(encoded(json.loads(sent.content)))


def _without_vendor_headers(client: Any) -> Any:
    # The SDKs read these from the environment, and have no argument that says not to.
    client._custom_headers = {}
    client.organization = client.project = None
    return client
