"""Where an agent's packets are delivered."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_validator

from roundsman.core.log.states import Reason
from roundsman.core.values import Data, digest

# The length is not in the pattern, since a count of Unicode's \w is very slow to compile.
_Name = Annotated[str, Field(pattern=r"^[\w.:-]+$", max_length=200)]
_Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class _Sink(Data):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    reasons: Annotated[tuple[Reason, ...], Field(min_length=1)] | None = None
    """It gets only the packets with one of these reasons."""

    @field_validator("reasons", mode="before")
    @classmethod
    def _in_order(cls, reasons: object) -> object:
        """Sorted, so that the sink has one id in every process."""
        if isinstance(reasons, list | tuple | set | frozenset):
            return sorted(set(map(str, reasons)))
        return reasons

    @property
    def id(self) -> str:
        return digest(self.model_dump(exclude=None if self.reasons else {"reasons"}))[:12]


class Webhook(_Sink):
    """A POST of each packet, signed as Standard Webhooks with the secret in `secret_env`."""

    kind: Literal["webhook"] = "webhook"
    url: str = Field(repr=False)
    secret_env: _Variable

    def __init__(self, url: str, secret_env: str, **fields: Any) -> None:
        super().__init__(**dict(fields, url=url, secret_env=secret_env))

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
            raise ValueError("it must start with http:// or https:// and name a host")
        if parts.username or parts.password:
            raise ValueError("it is stored, so it may hold no login: verify the signature instead")
        return url

    @property
    def label(self) -> str:
        """Its name in logs and metrics. It has only the host, since a path may be a secret."""
        return f"webhook:{urlsplit(self.url).netloc}:{self.id[:4]}"


class CeleryTask(_Sink):
    """A task of your own Celery app, called with each packet as a dict.

    `broker_url_env` names the variable with that app's broker, if it is not the fleet's.
    """

    kind: Literal["celery"] = "celery"
    name: _Name
    queue: _Name = "celery"
    broker_url_env: _Variable | None = None

    def __init__(self, name: str, queue: str = "celery", **fields: Any) -> None:
        super().__init__(**dict(fields, name=name, queue=queue))

    @property
    def label(self) -> str:
        return f"celery:{self.name}:{self.id[:4]}"


class Exchange(_Sink):
    """A topic exchange, on which each packet's routing key is its reason."""

    kind: Literal["exchange"] = "exchange"
    name: _Name
    broker_url_env: _Variable | None = None

    def __init__(self, name: str, **fields: Any) -> None:
        super().__init__(**dict(fields, name=name))

    @property
    def label(self) -> str:
        return f"exchange:{self.name}:{self.id[:4]}"


class Notify(_Sink):
    """A message for people, to the Apprise URL in `url_env`: Slack, PagerDuty, mail and others.

    Without `reasons`, it tells of each handoff. Handoffs with one cause share a message.
    """

    kind: Literal["notify"] = "notify"
    url_env: _Variable

    def __init__(self, url_env: str, **fields: Any) -> None:
        super().__init__(**dict(fields, url_env=url_env))

    @field_validator("url_env", mode="before")
    @classmethod
    def _check_is_no_url(cls, name: object) -> object:
        if "://" in str(name):
            raise ValueError("the URL is a secret, so give the name of a variable that holds it")
        return name

    @property
    def label(self) -> str:
        return f"notify:{self.url_env}:{self.id[:4]}"


AnySink = Webhook | CeleryTask | Exchange | Notify
Sink = Annotated[AnySink, Field(discriminator="kind")]
