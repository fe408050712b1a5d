"""One SDK client: a server, reached with one key."""

import json
from collections.abc import Callable
from importlib import import_module
from typing import Any

import httpx2

from roundsman.core.model import Model
from roundsman.core.values import encodable
from roundsman_worker.models.adapter import Object
from roundsman_worker.models.errors import BrokenStream, Complaint
from roundsman_worker.models.keys import base_url, on_own_host
from roundsman_worker.models.options import extra

CONNECT_TIMEOUT_S = 10
NO_KEY = "no-key"
"""Given no key at all, an SDK would look for credentials in the environment."""

_REDIRECTED = "The server redirects, which is not followed: set base_url to the final address."
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)


def sdk_name(model: Model) -> str:
    return model.protocol.removesuffix("-chat")


class Endpoint:
    """Slow to make, since it imports its SDK. Both SDKs have the same plumbing."""

    def __init__(self, model: Model, key: str | None) -> None:
        self.quirks: set[str] = set()
        self._sdk = sdk = import_module(sdk_name(model))
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100)
        terms = {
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
            self._client = sdk.AsyncAnthropic(**terms, open_telemetry=False)
        else:
            self._client = sdk.AsyncOpenAI(**terms)
            self._auth = {"security": {"bearer_auth": True}}  # Never the admin key.
        if not on_own_host(model):
            # The SDKs read these from the environment, and have no argument that says not to.
            self._client._custom_headers = {}
            self._client.organization = self._client.project = None

    async def stream(
        self, model: Model, path: str, body: Object, on_event: Callable[[Object], None]
    ) -> None:
        """Send a request and hand over its events, as plain dicts: typed ones cost far more CPU."""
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
                raise Complaint(error.body) from None
            said = _REDIRECTED if response.is_redirect else error.body
            raise Complaint(said, response.status_code, response.headers) from None

    async def close(self) -> None:
        await self._client.close()
