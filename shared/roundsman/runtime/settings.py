"""Settings, read from `ROUNDSMAN_*` environment variables."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote

from pydantic import AfterValidator, Field, HttpUrl, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from roundsman.core.errors import SetupError
from roundsman.core.values import digest
from roundsman.runtime.scrubbing import SHORTEST_SECRET, Scrubber, in_environment, passwords_in

DEFAULT_KEPT_LOOPS_MB = 512
DEFAULT_CONCURRENCY = 256
MAX_SOCKET_PATH_BYTES = 100

Seconds = Annotated[float, Field(gt=0, le=1e9)]
RedisUrl = Annotated[str, Field(pattern=r"^(rediss?(\+sentinel|\+cluster)?|unix)://")]


def _as_browsers_send_them(origins: str) -> str:
    return ",".join(_origin(each.strip()) for each in origins.split(",") if each.strip())


def _origin(written: str) -> str:
    if re.fullmatch(r"https?://[^\s/\\?#@*]+/?", written, re.IGNORECASE):
        with suppress(ValidationError):
            return str(HttpUrl(written)).removesuffix("/")
    shown = re.sub(r"[^/]*@", "", written)  # without a password
    raise ValueError(
        f"{shown!r} is not an origin. Write it in full, with no path, login or wildcard, "
        "as in https://shop.example or http://localhost:8000"
    )


def _public_url(written: str) -> str:
    """The console is always at `/console`, so its address will do too."""
    return _origin(written.strip().removesuffix("/").removesuffix("/console"))


PublicUrl = Annotated[str, AfterValidator(_public_url)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ROUNDSMAN_", env_ignore_empty=True, frozen=True)

    redis_url: RedisUrl | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    assume_durable: bool = False
    """Use a Redis that cannot show that it keeps what it acknowledges."""
    replicas: Annotated[int, Field(ge=0, le=100)] | None = None
    """How many replicas must have a write that counts. By default, all that could be promoted."""
    secret_key: Annotated[str, Field(min_length=32)] | None = Field(None, repr=False)
    secret_env: str = ""
    """Further variables whose values are secrets, with commas between their names."""
    home: Path = Path(".roundsman")
    prefix: Annotated[str, Field(pattern=r"^[\w.:-]+$", max_length=64)] = "roundsman"
    lease_s: Seconds = 6
    drain_s: Annotated[float, Field(ge=0, le=1e9)] = 60
    kept_loops_mb: Annotated[int, Field(ge=0, le=10**7)] = DEFAULT_KEPT_LOOPS_MB
    """About how much memory a worker gives to other frameworks' loops between their rounds."""
    agent_grace_s: Seconds = 86_400
    pack_after_s: Annotated[float, Field(ge=0, le=1e9)] = 60
    archive_url: str | None = Field(None, repr=False)
    retention_s: Annotated[float, Field(ge=0, le=1e9)] = 604_800
    snapshot_dir: Path | None = None
    snapshots: Literal["every_tool_round", "every_round", "manual"] = "every_tool_round"
    cors_origins: Annotated[str, AfterValidator(_as_browsers_send_them)] = ""
    """The origins whose pages may call the API, with commas between them."""
    public_url: PublicUrl | None = None
    """Where people reach the dispatcher, for links and single sign-on. It has no `/` at its end."""
    # Single sign-on. Dispatchers check these together, since no other process needs them all.
    oidc_issuer: str | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    oidc_scopes: str = "openid profile email"
    oidc_role_claim: str = "groups"
    oidc_roles: str | None = None
    """Values of the role claim, each with its role, as in `sre=admin,support=oncall`."""
    oidc_tenant_claim: str | None = None
    oidc_all_tenants: str | None = None
    """The values of the role claim that see every tenant, or `*` for everyone with a role."""
    oidc_session_s: Annotated[int, Field(ge=60, le=30 * 86_400)] = 12 * 3600
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        """Read the environment. An override that is None is not given."""
        try:
            return cls(**{name: value for name, value in overrides.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            name = f"ROUNDSMAN_{str(problem['loc'][0]).upper()}"
            why = problem["msg"].removeprefix("Value error, ")
            raise SetupError(f"{name} is not valid. {why}.") from None

    @property
    def lease_ms(self) -> int:
        return round(self.lease_s * 1000)

    @property
    def has_sign_on(self) -> bool:
        return any(name.startswith("oidc_") for name in self.model_dump(exclude_defaults=True))

    @property
    def scrubber(self) -> Scrubber:
        """A scrubber for the secrets in these settings and in the environment."""
        passwords = passwords_in(f"{self.redis_url} {self.broker_url}")
        known = [password for password in passwords if len(password) >= SHORTEST_SECRET]
        own = (self.secret_key or "", self.oidc_client_secret or "")
        return Scrubber([*known, *own, *in_environment(self.secret_env)])

    @property
    def socket_path(self) -> Path:
        """Where the embedded store listens: in `home`, unless that is too deep for a socket."""
        home = self.home.expanduser().resolve()
        if len(os.fsencode(home / "store.sock")) > MAX_SOCKET_PATH_BYTES:
            home = Path(tempfile.gettempdir(), f"roundsman-{os.getuid()}-{digest(str(home))}")
        return home / "store.sock"

    @property
    def store_url(self) -> str:
        return self.redis_url or f"unix://{quote(str(self.socket_path))}"


def fleet_key(settings: Settings) -> str:
    """The key that encrypts secrets: the setting, or else one that is generated in `home`."""
    if settings.secret_key:
        return settings.secret_key
    path = settings.home.expanduser() / "secret.key"
    try:
        _create_once(path)
        return path.read_text().strip()
    except OSError as error:
        raise SetupError(
            f"The key that encrypts secrets cannot be kept in {path} ({error.strerror}): "
            "set ROUNDSMAN_SECRET_KEY."
        ) from None


def _create_once(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(), file=draft, flush=True)
        path.hardlink_to(draft.name)  # atomic, so processes that start together agree
