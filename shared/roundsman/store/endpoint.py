"""What a Redis URL means: one server, or the primary that some Sentinels name."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import SplitResult, unquote, urlsplit

import redis
import redis.asyncio
import redis.asyncio.sentinel
import redis.sentinel
from redis.connection import URL_QUERY_ARGUMENT_PARSERS, parse_url

from roundsman.core.errors import SetupError

SENTINEL_PORT = 26379
TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")

_SERVER_FORM = "redis[s]://[USER:PASSWORD@]HOST:PORT/DB"
_SENTINEL_FORM = "redis[s]+sentinel://[USER:PASSWORD@]HOST:PORT,HOST:PORT/SERVICE/DB"
_OPTIONS = {
    *URL_QUERY_ARGUMENT_PARSERS,
    *TLS_FILES,
    *("host", "port", "path", "username", "password", "client_name"),
    *("ssl_cert_reqs", "ssl_ca_path", "ssl_password", "ssl_ciphers"),
}
_SENTINEL_OPTIONS = {"sentinel_username", "sentinel_password"}


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    options: dict[str, Any] = field(repr=False)
    """redis-py's own, for the server."""
    tls: dict[str, Any] = field(repr=False)
    """Empty without TLS."""
    service: str | None = None
    sentinels: tuple[tuple[str, int], ...] = ()
    sentinel_login: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def parse(cls, url: str) -> Self:
        is_watched = url.partition("://")[0].endswith("+sentinel")
        try:
            parts = urlsplit(url)
            service, sentinels, parts = _unwatched(parts) if is_watched else (None, (), parts)
            options = parse_url(parts.geturl() if is_watched else url)  # type: ignore[no-untyped-call]
            if parts.scheme != "unix":
                int(parts.path.strip("/") or 0)  # redis-py takes a mistyped database for 0
        except ValueError:
            form = _SENTINEL_FORM if is_watched else _SERVER_FORM
            raise SetupError(f"The Redis URL is not valid: write it as {form}.") from None
        options.pop("connection_class", None)
        if unknown := options.keys() - _OPTIONS - (_SENTINEL_OPTIONS if is_watched else set()):
            raise SetupError(f"The Redis URL has an unknown option, {min(unknown)}.")
        tls = tls_options(parts.scheme == "rediss", _take(options, "ssl_"))
        login = {k.removeprefix("sentinel_"): v for k, v in _take(options, "sentinel_").items()}
        return cls(url, options, tls, service, sentinels, login)

    @property
    def sentinel_options(self) -> dict[str, Any]:
        """For the connections to the Sentinels. One that is slow gives way to the next."""
        tls = {"ssl": True, **self.tls} if self.tls else {}
        patience = {"socket_timeout": 1, "socket_connect_timeout": 1, "max_connections": 10_000}
        return {**self.sentinel_login, **tls, **patience, "protocol": 2}

    def pool(self, *, blocking: bool, **defaults: Any) -> Any:
        """A pool that waits for a free connection. Each new one asks the Sentinels, if any."""
        library: Any = redis if blocking else redis.asyncio
        options = {**defaults, **self.options, **self.tls}
        if self.service is None:
            kind = library.SSLConnection if self.tls else library.Connection
            kind = library.UnixDomainSocketConnection if "path" in options else kind
            return library.BlockingConnectionPool(connection_class=kind, **options)
        watchers = library.Sentinel(self.sentinels, sentinel_kwargs=self.sentinel_options)
        watchers.sentinels = _Watchers(watchers.sentinels)
        pool_class: Any = _WatchedPool if blocking else _AsyncWatchedPool
        return pool_class(self.service, watchers, ssl=bool(self.tls), **options)


def tls_options(is_on: bool, given: dict[str, Any]) -> dict[str, Any]:
    """A URL's `ssl_` options. Certificate and host name are checked unless they say otherwise."""
    if not is_on:
        if given:
            raise SetupError(f"The URL sets {min(given)}, but its scheme is not one with TLS.")
        return {}
    for name in TLS_FILES:
        if name in given and not Path(given[name]).is_file():
            raise SetupError(f"The URL's {name} names {given[name]}, which is not a file.")
    demand = given.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if demand not in ("required", "optional", "none"):
        raise SetupError("The URL's ssl_cert_reqs must be required, optional or none.")
    checks_name = given.get("ssl_check_hostname", True) and demand != "none"
    return {**given, "ssl_cert_reqs": demand, "ssl_check_hostname": checks_name}


def address(url: str) -> str:
    """Where a URL points, without its password."""
    parts = urlsplit(url)
    return unquote(parts.path) if parts.scheme == "unix" else parts.netloc.rpartition("@")[2]


def _unwatched(parts: SplitResult) -> tuple[str, tuple[tuple[str, int], ...], SplitResult]:
    """Takes the service and the Sentinels out of a URL. What is left is for the server."""
    login, _, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.removeprefix("/").partition("/")
    places = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not service or not all(place.hostname for place in places):
        raise ValueError
    sentinels = tuple((str(place.hostname), place.port or SENTINEL_PORT) for place in places)
    scheme = parts.scheme.removesuffix("+sentinel")
    rest = parts._replace(scheme=scheme, netloc=f"{login}@", path=f"/{database}")
    return unquote(service), sentinels, rest


def _take(options: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in list(options) if name.startswith(prefix)}


class _Watchers(list[Any]):
    """redis-py swaps the Sentinel that answered to the front, and two such swaps lose one."""

    def __setitem__(self, place: Any, sentinel: Any) -> None:
        if place == 0:
            super().__setitem__(slice(None), sorted(self, key=lambda each: each is not sentinel))


class _WatchedPool(redis.sentinel.SentinelConnectionPool, redis.BlockingConnectionPool):
    def close(self) -> None:
        self.disconnect()
        self.sentinel_manager.close()


class _AsyncWatchedPool(  # type: ignore[misc]
    redis.asyncio.sentinel.SentinelConnectionPool, redis.asyncio.BlockingConnectionPool
):
    async def aclose(self) -> None:
        await super().aclose()
        await self.sentinel_manager.aclose()
