"""What the clouds have in common: how one is described, and how a worker logs in to it."""

import os
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.core.values import Json, one_line
from roundsman.runtime.scrubbing import Scrubber, in_environment

MAX_CAUSE_CHARS = 600

# The login libraries share no error classes, and some keep only the text of an error's cause.
_TRANSIENT = re.compile(
    r"Connection\w*Error|Connection (refused|reset|aborted)|Timeout|timed out|Max retries"
    r"|Service(Request|Response)Error|NameResolution|Failed to resolve|Throttl|Internal_?Failure"
    r"|(temporarily|Service)[_ ]?Unavailable|server_error|(?<![\w.:/-])(429|50[0234])(?![\w-])",
    re.IGNORECASE,
)


@dataclass(frozen=True, repr=False)
class Login:
    """The credentials that are valid now: a key, a token, or AWS's key pair and its token."""

    key: str | None = None
    token: str | None = None
    access_key: str | None = None
    secret_key: str | None = None
    project: str | None = None
    """The Google project that they belong to."""

    @property
    def secrets(self) -> list[str]:
        return list(filter(None, (self.key, self.token, self.access_key, self.secret_key)))


class LoginUnavailable(SetupError):
    """A cloud's login service is down or busy, so a later try may succeed."""


class Listing(NamedTuple):
    """Where genai-prices lists a model."""

    provider: str
    name: str
    premium: Decimal | None = Decimal(1)
    """What the listed prices are multiplied by at this endpoint. None if that is unknown."""


class Cloud(ABC):
    """One model at a cloud, as its `Model` and the environment describe it."""

    key_variables: ClassVar[tuple[str, ...]] = ()
    """Where a key may be, in order of preference. With a key, there is no login."""
    login_prefixes: ClassVar[tuple[str, ...]]
    """How the names of the variables that configure the login begin."""
    login_advice: ClassVar[str]
    price_note: ClassVar[str]
    """Why a price may be unknown."""

    def __init__(self, model: Model) -> None:
        self.model = model

    @abstractmethod
    def check(self) -> None:
        """Raise `SetupError` if a setting is missing."""

    @abstractmethod
    def account(self) -> list[str]:
        """What the cloud counts its rate limits by, apart from the model and the key."""

    @abstractmethod
    def listing(self) -> Listing:
        """Needs no setting, since a worker that runs only tools loads the model too."""

    @abstractmethod
    def client(self, sdk: Any, login: Login, **arguments: Any) -> Any:
        """The SDK's client for this cloud. It uses only the credentials that it is given."""

    @abstractmethod
    def _login_source(self) -> Callable[[], Login]:
        """Find the cloud's default login. The function returned renews it when that is due."""

    def body(self, body: dict[str, Json]) -> dict[str, Json]:
        """A request's body, as this cloud wants it."""
        return body

    def log_in(self, key: str | None) -> Login:
        """Get valid credentials, or raise `SetupError`. It blocks while it renews them."""
        self.check()
        if key:
            return Login(key=key)
        settings = [item for item in os.environ.items() if item[0].startswith(self.login_prefixes)]
        shared = _shared_login(type(self), frozenset(settings))
        try:
            with shared.lock:
                source = shared.source = shared.source or self._login_source()
                shared.last = source()
                return shared.last
        except SetupError:
            raise
        except Exception as error:
            scrubber = Scrubber([*in_environment(), *shared.last.secrets])
            cause = one_line(scrubber.text(str(error) or repr(error)), MAX_CAUSE_CHARS)
            failed = f"{self.model.spec} could not log in"
            if _is_transient(error):
                raise LoginUnavailable(f"{failed}: {cause}") from None
            shared.source = None  # so that a new login is found without a restart
            raise SetupError(f"{failed}. {self.login_advice} Cause: {cause}") from None


class _SharedLogin:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.source: Callable[[], Login] | None = None
        self.last = Login()


@lru_cache(maxsize=16)
def _shared_login(cloud: type[Cloud], settings: frozenset[tuple[str, str]]) -> _SharedLogin:
    """All of a process's models at one cloud use one login, since finding it can take seconds."""
    return _SharedLogin()


def setting(*variables: str) -> str:
    """The value of the first of these variables that is not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")


def _is_transient(error: BaseException) -> bool:
    if getattr(error, "retryable", False) or _TRANSIENT.search(f"{type(error).__name__} {error}"):
        return True
    return error.__cause__ is not None and _is_transient(error.__cause__)
