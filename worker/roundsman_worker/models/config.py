"""A model's configuration: its host, its API key, its `options`, and which of them are secret."""

import hmac
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.core.values import Json
from roundsman.runtime.secret_detection import SHORTEST_SECRET, secrets_in_setting
from roundsman_worker.models.clouds import cloud_of
from roundsman_worker.models.clouds.base import LoginUnavailable, setting

_VENDORS = {"openai": "openai", "openai-chat": "openai", "anthropic": "anthropic"}
_VENDOR_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_KEY_HEADER = "authorization"

EXTRAS = ("extra_body", "extra_headers", "extra_query")

_RESERVED = {
    field: advice
    for fields, advice in [
        ("model", "name the model in its spec"),
        ("stream background", "every reply is streamed"),
        (
            "max_tokens max_completion_tokens max_output_tokens n_predict",
            "pass Model(max_output_tokens=...)",
        ),
        ("n best_of", "money is held for one reply, so submit several runs"),
        ("instructions system", "pass Agent(instructions=...)"),
        ("tools functions", "pass Agent(tools=...)"),
        (
            "messages input previous_response_id conversation",
            "the run keeps the history, so use the prompt or run.send()",
        ),
    ]
    for field in fields.split()
}

UNSTORED_OPTIONS = ("extra_headers", "extra_query")
"""Options that may hold credentials. A run does not store them, but reads them from its agent."""


def api_key(model: Model) -> str | None:
    """Read the model's key from the environment.

    A vendor's key is sent to another host only if `api_key_env` names it. A model at a cloud
    needs no key, since it can log in. One that uses the vault gets its key from `with_key`.
    """
    if model.vault:
        return None
    prefix = vendor(model).upper()
    variable = model.api_key_env or f"{prefix}_API_KEY"
    if not model.api_key_env and (cloud := cloud_of(model)):
        if not (variable := next(filter(setting, cloud.key_variables), "")):
            return None
    elif not (model.api_key_env or is_vendor_host(model)):
        if model.base_url:
            return None
        raise SetupError(
            f"{prefix}_BASE_URL sends {model.spec} to a host that is not its vendor's. "
            f'Pass api_key_env="{variable}" to send that key there, or base_url= to send none.'
        )
    if not (key := setting(variable)):
        raise SetupError(f"{model.spec} needs an API key: set {variable}.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{variable} holds a character that no HTTP header can carry.")
    return key


def with_key(model: Model, key: str) -> Model:
    """The model with a tenant's key. As a header of each request, it needs no client of its own."""
    headers = extra(model, "extra_headers") | {_KEY_HEADER: f"Bearer {key}"}
    return model.model_copy(update={"options": model.options | {"extra_headers": headers}})


def base_url(model: Model) -> str:
    """The address of a model that is not at a cloud."""
    from_environment = setting(f"{vendor(model).upper()}_BASE_URL")
    return model.base_url or from_environment or _VENDOR_URLS[vendor(model)]


def is_vendor_host(model: Model) -> bool:
    """Whether requests go to the vendor's own host, and over HTTPS."""
    return not model.cloud and _is_at(base_url(model), _VENDOR_URLS[vendor(model)])


@lru_cache(maxsize=256)
def _is_at(base_url: str, vendor_url: str) -> bool:
    url, own = urlsplit(base_url), urlsplit(vendor_url)
    return url.scheme == "https" and f".{url.hostname}".endswith(f".{own.hostname}")


def vendor(model: Model) -> str:
    """The company whose protocol the model speaks, which is also the name of its SDK."""
    return _VENDORS[model.protocol]


def check_options(model: Model) -> None:
    for name in EXTRAS:
        if not isinstance(model.options.get(name, {}), dict):
            raise SetupError(f"{model.spec}: {name} in options must be a dict.")
    for name, value in extra(model, "extra_headers").items():
        if not (isinstance(value, str) and (name + value).isascii() and value.isprintable()):
            raise SetupError(f"{model.spec}: the header {name!r} must be one line of ASCII text.")
    for field in _fields(model):
        if field in _RESERVED:
            raise SetupError(f"{model.spec}: options cannot set {field}; {_RESERVED[field]}.")


def body_options(model: Model) -> dict[str, Json]:
    return {field: value for field, value in _fields(model).items() if field not in _RESERVED}


def extra(model: Model, name: str) -> dict[str, Json]:
    value = model.options.get(name)
    return value if isinstance(value, dict) else {}


def _fields(model: Model) -> dict[str, Json]:
    plain = {field: value for field, value in model.options.items() if field not in EXTRAS}
    return plain | extra(model, "extra_body")


def as_stored(model: Model) -> Model:
    options = {key: value for key, value in model.options.items() if key not in UNSTORED_OPTIONS}
    return model.model_copy(update={"options": options})


def secrets_of(model: Model) -> Iterator[str]:
    """The model's credentials, or `SetupError` if any is missing. It may block, to log in."""
    yield from _configured_secrets(model)
    if cloud := cloud_of(model):
        with suppress(LoginUnavailable):  # an outage must not keep a worker from starting
            login = cloud.log_in(api_key(model))
            yield from (secret for secret in login.secrets if len(secret) >= SHORTEST_SECRET)


def _configured_secrets(model: Model) -> Iterator[str]:
    if len(key := api_key(model) or "") >= SHORTEST_SECRET:
        yield key
    for option in UNSTORED_OPTIONS:
        for name, value in extra(model, option).items():
            yield from secrets_in_setting(name, str(value))


def credential_id(model: Model, pepper: str) -> str:
    """A keyed hash of the model's credentials, so that each set has its own rate limits.

    A cloud's limits are for a resource or a region, and outlast any one token.
    """
    try:
        credentials = [api_key(model) or "", *sorted(_configured_secrets(model))]
        if model.vault:
            credentials.append(extra(model, "extra_headers").get(_KEY_HEADER, ""))
        if cloud := cloud_of(model):
            credentials += cloud.account()
    except SetupError:
        return ""  # the model call will report the error
    if not any(credentials):
        return ""
    return hmac.digest(pepper.encode(), json.dumps(credentials).encode(), "sha256").hex()
