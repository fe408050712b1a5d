"""Which key goes to which host."""

import os
from urllib.parse import urlsplit

from roundsman.core.errors import SetupError
from roundsman.core.model import Model

_MAKERS_URLS = {"OPENAI": "https://api.openai.com/v1", "ANTHROPIC": "https://api.anthropic.com"}


def api_key(model: Model) -> str | None:
    """Read the model's key from the environment. A maker's key goes elsewhere only by name."""
    maker = _maker(model)
    variable = model.api_key_env or f"{maker}_API_KEY"
    if not (model.api_key_env or on_own_host(model)):
        if model.base_url:
            return None
        raise SetupError(
            f"{maker}_BASE_URL sends {model.spec} to a host that is not its maker's. "
            f'Pass api_key_env="{variable}" to send that key there, or base_url= to send none.'
        )
    if not (key := os.environ.get(variable, "").strip()):
        raise SetupError(f"{model.spec} needs an API key: set {variable}.")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(f"{variable} holds a character that no HTTP header can carry.")
    return key


def base_url(model: Model) -> str:
    maker = _maker(model)
    return model.base_url or os.environ.get(f"{maker}_BASE_URL", "").strip() or _MAKERS_URLS[maker]


def on_own_host(model: Model) -> bool:
    """Whether requests go to the maker of the model's protocol, and over HTTPS."""
    url, own = urlsplit(base_url(model)), urlsplit(_MAKERS_URLS[_maker(model)])
    return url.scheme == "https" and f".{url.hostname}".endswith(f".{own.hostname}")


def _maker(model: Model) -> str:
    return "ANTHROPIC" if model.protocol == "anthropic" else "OPENAI"
