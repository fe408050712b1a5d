"""Which key goes to which host."""

import os
from ipaddress import ip_address
from urllib.parse import urlsplit

from roundsman.core.errors import SetupError
from roundsman.core.model import Model


def api_key(model: Model) -> str | None:
    """Read the model's key from the environment. No stranger gets a provider's key by default."""
    default = "ANTHROPIC_API_KEY" if model.protocol == "anthropic" else "OPENAI_API_KEY"
    variable = model.api_key_env or default
    required = model.api_key_env is not None or on_own_host(model)
    if not required and not _is_loopback(_host(model)):
        return None
    key = os.environ.get(variable, "").strip()
    if required and not key:
        raise SetupError(f"{model.spec} needs an API key: set {variable}.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{variable} holds a character that no HTTP header can carry.")
    return key or None


def on_own_host(model: Model) -> bool:
    """Whether the model is served by the maker of its protocol."""
    own = "api.anthropic.com" if model.protocol == "anthropic" else "api.openai.com"
    return model.base_url is None or f".{_host(model)}".endswith(f".{own}")


def _host(model: Model) -> str:
    return urlsplit(model.base_url or "").hostname or ""


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
