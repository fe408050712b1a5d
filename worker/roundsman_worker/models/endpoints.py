"""Sends a request to a model's server, and passes on the events of its reply."""

import asyncio
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from pydantic_core import PydanticSerializationError, to_json

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.core.state.bodies import Body, joined
from roundsman.core.values import Json, encodable
from roundsman_worker.models.adapters.base import Object
from roundsman_worker.models.adapters.quirks import KnownQuirks
from roundsman_worker.models.config import base_url, extra, is_vendor_host, vendor
from roundsman_worker.models.errors import BrokenStream, ProviderError
from roundsman_worker.models.events import EventParser, OnEvents
from roundsman_worker.models.interface import Request

CONNECT_TIMEOUT_S = 10
KEEP_ALIVE_S = 4
"""Under the 5 s after which many servers close an idle connection."""
PAUSE_SHARE, PERIODS_S = 0.2, (1 / 8, 1 / 16, 1 / 32)
"""A stream is read at multiples of the longest period within this share of its time so far."""
LARGE_CHUNK_BYTES = 32_000
MAX_ERROR_BYTES = 1_000_000
ANTHROPIC_VERSION = "2026-10-21"
NO_KEY = "no-key"
"""A placeholder, since some servers want a key and accept any."""

_REDIRECTED = "The server redirects, which is not followed: set base_url to the final address."
_NEVER_SENT = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class Endpoint(ABC):
    """The client for one server and one key."""

    def __init__(self) -> None:
        self.quirks: KnownQuirks = {}
        self.secrets: list[str] = []
        """The credentials that recent requests were sent with, apart from the key."""

    def prepare(self) -> None:  # noqa: B027
        """Log in for the first time, or raise `SetupError`. It blocks."""

    async def log_in(self) -> None:  # noqa: B027
        """Renew the credentials if that is due, or raise `SetupError`. A key needs no renewal."""

    @abstractmethod
    async def stream(self, request: Request, path: str, body: Object, on_events: OnEvents) -> None:
        """Send a request. Any bytes restart the idle timer, so pings cover silent thinking."""

    @abstractmethod
    async def close(self) -> None: ...


class KeyEndpoint(Endpoint):
    """A server that takes an API key. That needs no SDK, which would double the cost of a round."""

    def __init__(self, model: Model, key: str | None) -> None:
        super().__init__()
        self._url = base_url(model).rstrip("/")
        self.headers = _headers(model, key or NO_KEY)
        url = urlsplit(self._url)
        self._host, self._proxy = url.netloc, _proxy_for(url.scheme, url.netloc)
        self._tls = httpx2.create_ssl_context() if url.scheme == "https" else True
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        self._keeps_alive = False

    async def stream(self, request: Request, path: str, body: Object, on_events: OnEvents) -> None:
        model, fields = request.model, encoded(body)
        request.on_send(fields)
        given = {name.lower(): value for name, value in extra(model, "extra_headers").items()}
        try:
            async with self._open().post(
                self._url + path,
                data=joined(fields),
                headers=self.headers | given,
                params=str(httpx2.QueryParams(query))
                if (query := extra(model, "extra_query"))
                else None,
                proxy=self._proxy,
                # A redirect would take the prompt, and a key in any header but one, to any host.
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    connect=CONNECT_TIMEOUT_S, sock_read=model.idle_timeout_s
                ),
            ) as response:
                # llama.cpp offers to keep the connection, then closes it under the next request.
                self._keeps_alive = response.headers.get("server") != "llama.cpp"
                if response.status >= 300:
                    raise refusal(await _start_of(response), response.status, response.headers)
                await _read(response, EventParser(on_events))
        except aiohttp.SocketTimeoutError:
            raise silence(model) from None
        except aiohttp.ClientError as error:
            raise lost(self._host, error, was_sent=not isinstance(error, _NEVER_SENT)) from None

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    def _open(self) -> aiohttp.ClientSession:
        """A session belongs to the event loop on which it is made, so it is made on first use."""
        if (keeps := self._keeps_alive) not in self._sessions:
            terms: Object = {"keepalive_timeout": KEEP_ALIVE_S} if keeps else {"force_close": True}
            pool = aiohttp.TCPConnector(limit=0, ssl=self._tls, **terms)
            no_cookies = aiohttp.DummyCookieJar()
            self._sessions[keeps] = aiohttp.ClientSession(connector=pool, cookie_jar=no_cookies)
        return self._sessions[keeps]


def encoded(body: Object) -> Body:
    return {name: _as_json(value) for name, value in body.items()}


def _as_json(value: Json) -> bytes:
    try:
        return to_json(value)
    except PydanticSerializationError:  # it has a lone surrogate
        return encodable(json.dumps(value, ensure_ascii=False)).encode()


def refusal(body: object, status: int, headers: Mapping[str, str]) -> ProviderError:
    return ProviderError(_REDIRECTED if status < 400 else body, status, headers)


def silence(model: Model) -> BrokenStream:
    return BrokenStream(f"The server sent nothing for {model.idle_timeout_s:g} s.")


def lost(host: str, cause: BaseException, *, was_sent: bool) -> BrokenStream:
    what = "Lost the connection to" if was_sent else "Could not connect to"
    return BrokenStream(f"{what} {host}: {str(cause) or type(cause).__name__}", billed=was_sent)


async def _read(response: aiohttp.ClientResponse, parser: EventParser) -> None:
    """Read in bursts, all streams together. Waking for each token would cost more than all else."""
    began, now = None, asyncio.get_running_loop().time
    while chunk := await response.content.readany():
        parser.feed(chunk)
        began = began or now()
        period_s = next((each for each in PERIODS_S if each <= PAUSE_SHARE * (now() - began)), None)
        transport = response.connection and response.connection.transport
        if transport and period_s and len(chunk) < LARGE_CHUNK_BYTES:
            transport.pause_reading()
            await asyncio.sleep(period_s - now() % period_s)
            if not transport.is_closing():  # a TLS transport that has closed cannot resume
                transport.resume_reading()
    parser.close()


async def _start_of(response: aiohttp.ClientResponse) -> str:
    """An error's body, or as much as arrives. Its status stands whatever becomes of the rest."""
    body = b""
    with suppress(aiohttp.ClientError):
        while len(body) < MAX_ERROR_BYTES and (chunk := await response.content.readany()):
            body += chunk
    return body.decode(errors="replace")


def _proxy_for(scheme: str, host: str) -> str | None:
    """The environment's proxy. aiohttp would look it up for each request, in a thread."""
    proxies = getproxies()
    if proxy_bypass(host) or not (proxy := proxies.get(scheme) or proxies.get("all")):
        return None
    if proxy.startswith("socks"):
        raise SetupError(f"A SOCKS proxy cannot be used: set {scheme.upper()}_PROXY or NO_PROXY.")
    return proxy if "://" in proxy else f"http://{proxy}"


def _headers(model: Model, key: str) -> dict[str, str]:
    """The headers that the vendor's SDK would send. Those from the environment stay at home."""
    headers = {"content-type": "application/json", "user-agent": "roundsman"}
    headers["authorization"] = f"Bearer {key}"
    if vendor(model) == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
        variables = {}
    else:
        variables = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
    if is_vendor_host(model) and not model.vault:  # they name the fleet's account, not a tenant's
        headers |= {name: value for name, each in variables.items() if (value := os.getenv(each))}
        lines = os.getenv(f"{vendor(model).upper()}_CUSTOM_HEADERS", "").splitlines()
        pairs = (line.split(":", 1) for line in lines if ":" in line)
        headers |= {name.strip().lower(): value.strip() for name, value in pairs}
    return headers
