"""The OpenID Connect provider: the authorization code flow, with PKCE, through Authlib."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.common.security import generate_token
from authlib.integrations.starlette_client import OAuth, OAuthError, StarletteOAuth2App
from joserfc.errors import JoseError

from roundsman.core.errors import SetupError
from roundsman.core.values import one_line
from roundsman.runtime.settings import Settings
from roundsman_dispatcher.sign_on.rules import Claims, NotAdmitted, Rules

TIMEOUT_S = 10
DISCOVERY = "/.well-known/openid-configuration"
CALLBACK = "/console/sign-in/callback"
REQUIRED = ("oidc_issuer", "oidc_client_id", "oidc_client_secret", "oidc_roles", "public_url")
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")

_FIXES = {
    "invalid_client": "Check ROUNDSMAN_OIDC_CLIENT_ID and ROUNDSMAN_OIDC_CLIENT_SECRET.",
    "invalid_scope": "Check ROUNDSMAN_OIDC_SCOPES.",
    "invalid_grant": "Try again.",
}


class ProviderError(Exception):
    """The provider is down, or does not work with these settings."""


class Attempt(NamedTuple):
    """What ties the provider's answer to the browser that asked."""

    state: str
    nonce: str
    verifier: str


class Provider:
    def __init__(self, settings: Settings) -> None:
        if missing := [name for name in REQUIRED if not getattr(settings, name)]:
            names = ", ".join(f"ROUNDSMAN_{name.upper()}" for name in missing)
            raise SetupError(f"Single sign-on also needs {names}.")
        self.issuer = _checked_issuer(str(settings.oidc_issuer))
        self.public_url, self.session_s = str(settings.public_url), settings.oidc_session_s
        self.callback = self.public_url + CALLBACK
        self.rules = Rules.of(settings)
        self._settings, self._scrubber = settings, settings.scrubber
        self._tls = httpx2.create_ssl_context()

    @classmethod
    def of(cls, settings: Settings) -> Self | None:
        """None if single sign-on is off. It asks nothing, so a provider may be down at a start."""
        return cls(settings) if settings.has_sign_on else None

    async def start(self, *, anew: bool = False) -> tuple[str, Attempt]:
        """The address to send a browser to. With `anew`, the provider asks who it is again."""
        with self._explaining_errors():
            options = {"prompt": "login"} if anew else {}
            made = await self._client().create_authorization_url(self.callback, **options)
        return made["url"], Attempt(made["state"], made["nonce"], made["code_verifier"])

    async def finish(self, attempt: Attempt, answer: Mapping[str, str]) -> Claims:
        """Trade the code that the browser brought back for the person's claims."""
        if error := answer.get("error"):
            said = self._refusal(error, answer.get("error_description"))
            raise NotAdmitted(said) if error == "access_denied" else ProviderError(said)
        client = self._client()
        with self._explaining_errors():
            token = await client.fetch_access_token(
                self.callback, code=answer.get("code", ""), code_verifier=attempt.verifier
            )
            if (claims := await client.parse_id_token(token, attempt.nonce)) is None:
                raise ProviderError("The sign-on provider sent no ID token.")
            if (
                not self.rules.lacks_any(claims)
                or "userinfo_endpoint" not in client.server_metadata
            ):
                return claims
            token["userinfo"] = claims  # Authlib checks that both are of one person
            return _merged(claims, await client.userinfo(token=token))

    async def check(self) -> None:
        """Raise unless the provider answers, as this issuer, has keys, and knows the client."""
        client, made_up = self._client(), generate_token(48)
        with self._explaining_errors():
            await client.fetch_jwk_set()
            try:
                await client.fetch_access_token(self.callback, code=made_up, code_verifier=made_up)
            except OAuthError as error:  # it is bound to refuse the code
                if error.error in ("invalid_client", "unauthorized_client"):
                    raise

    def _client(self) -> StarletteOAuth2App:
        """A new one each time, so that its keys are current and an outage shows at once."""
        settings = self._settings
        scopes = dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()])
        client: StarletteOAuth2App = OAuth().register(
            "provider",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=self.issuer.removesuffix("/") + DISCOVERY,
            client_kwargs={
                "scope": " ".join(scopes),
                "code_challenge_method": "S256",
                "timeout": TIMEOUT_S,
                "verify": self._tls,
            },
        )
        return client

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        provider = f"The sign-on provider at {self.issuer}"
        try:
            yield
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            fix = "Try again in a moment." if status >= 429 else "Check ROUNDSMAN_OIDC_ISSUER."
            why = f"{provider} answered {status} for {error.request.url.path}. {fix}"
            raise ProviderError(why) from None
        except httpx2.HTTPError as error:
            cause = self._shown(str(error) or type(error).__name__)
            raise ProviderError(f"{provider} cannot be reached: {cause}.") from None
        except (AuthlibBaseError, JoseError) as error:
            raise ProviderError(self._refusal(error.error, error.description)) from None
        except (ValueError, RuntimeError, AttributeError, KeyError, TypeError):
            # Authlib raises these for a reply that is not JSON, or that lacks a field.
            why = f"{provider} does not speak OpenID Connect. Check ROUNDSMAN_OIDC_ISSUER."
            raise ProviderError(why) from None

    def _refusal(self, code: str | None, description: str | None) -> str:
        said = self._shown(f"{code} ({description})" if description else str(code))
        return f"Single sign-on failed: {said}. {_FIXES.get(code or '', '')}".strip()

    def _shown(self, text: str) -> str:
        return one_line(self._scrubber.text(text), 300)


def _merged(from_id_token: Claims, from_userinfo: Claims) -> dict[str, Any]:
    """The ID token's claims win. An address and its being verified come from the same place."""
    claims = {**from_userinfo, **from_id_token}
    vouching = [each for each in (from_id_token, from_userinfo) if "email_verified" in each]
    if vouching and vouching[0].get("email") != claims.get("email"):
        claims["email_verified"] = False
    return claims


def _checked_issuer(issuer: str) -> str:
    try:
        parts = urlsplit(issuer := issuer.strip().removesuffix(DISCOVERY))
        is_safe = parts.scheme == "https" or (
            parts.scheme == "http" and parts.hostname in LOOPBACK_HOSTS
        )
        if is_safe and parts.hostname and parts.port != 0 and not set(issuer) & set("@?# "):
            return issuer
    except ValueError:  # a bad port or bracket
        pass
    raise SetupError(
        "ROUNDSMAN_OIDC_ISSUER is not valid. Write it as in https://login.shop.example, "
        "with no login or query. Only on loopback may it begin with http."
    )
