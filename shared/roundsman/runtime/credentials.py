"""A tenant's credential for an MCP server, and the id of that server."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, AnyHttpUrl, ConfigDict, Field, ValidationError, model_validator

from roundsman.core.values import Data
from roundsman.runtime.scrubbing import SHORTEST_SECRET

MAX_SECRET_CHARS = 16_384
REFRESH_EARLY_S = 60

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def parsed_url(url: str) -> AnyHttpUrl:
    """Parse a URL. An error does not quote it, since it may hold a secret."""
    try:
        parsed = AnyHttpUrl(url)
    except ValidationError:
        raise ValueError("must be a URL that begins with https:// or http://") from None
    if parsed.username or parsed.password:
        raise ValueError("must be a URL with no user or password in it")
    return parsed


def server_id(server: str) -> str:
    """A server's normalised URL, or its name if it is run as a command."""
    if _NAME.fullmatch(server):
        return server
    path, mark, query = str(parsed_url(server)).partition("#")[0].partition("?")
    return path.removesuffix("/") + mark + query


def is_exposed(server: str) -> bool:
    """Whether what is sent there crosses a network unencrypted."""
    if _NAME.fullmatch(server) or (url := parsed_url(server)).scheme == "https":
        return False
    try:
        return not ipaddress.ip_address(str(url.host).strip("[]")).is_loopback
    except ValueError:
        return url.host != "localhost"


def refresh_at_ms(now_ms: int, expires_in_s: float | None) -> int | None:
    """When to refresh a token: a little before it expires."""
    if not expires_in_s:
        return None
    return now_ms + round(1000 * max(expires_in_s - REFRESH_EARLY_S, expires_in_s / 2))


def _maskable(secret: str) -> str:
    if not re.fullmatch(rf"[!-~]{{{SHORTEST_SECRET},{MAX_SECRET_CHARS}}}", secret):
        size = f"{SHORTEST_SECRET} to {MAX_SECRET_CHARS}"
        raise ValueError(f"must be {size} ASCII characters, with no space")
    return secret


Secret = Annotated[str, AfterValidator(_maskable)]
Url = Annotated[str, AfterValidator(lambda url: str(parsed_url(url)))]


class OAuthClient(Data):
    """The endpoint and client for redeeming a refresh token."""

    model_config = ConfigDict(hide_input_in_errors=True)

    token_url: Url
    client_id: Annotated[str, Field(min_length=1)]
    client_secret: Secret | None = Field(None, repr=False)
    secret_in_body: bool = False
    """For a provider that does not take HTTP Basic authentication."""
    resource: str | None = None
    """The server that the tokens are for (RFC 8707)."""


class Credential(Data):
    """A bearer token, or OAuth tokens with the client that refreshes them."""

    model_config = ConfigDict(hide_input_in_errors=True)

    access_token: Secret | None = Field(None, repr=False)
    refresh_token: Secret | None = Field(None, repr=False)
    oauth: OAuthClient | None = None
    refresh_at_ms: int | None = None
    earlier_token: str | None = Field(None, repr=False)
    """The access token before the last refresh, which may still be good."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.oauth and not self.refresh_token:
            raise ValueError("OAuth needs a refresh_token")
        if self.refresh_token and not self.oauth:
            raise ValueError("a refresh_token needs a token URL and a client id")
        if not (self.access_token or self.refresh_token):
            raise ValueError("there is no access_token")
        return self

    @property
    def secrets(self) -> list[str]:
        client_secret = self.oauth.client_secret if self.oauth else None
        known = (self.access_token, self.refresh_token, self.earlier_token, client_secret)
        return [secret for secret in known if secret]

    def is_due(self, now_ms: int) -> bool:
        """Whether to refresh it before it is used."""
        expiring = self.refresh_at_ms is not None and self.refresh_at_ms <= now_ms
        return self.oauth is not None and (expiring or not self.access_token)
