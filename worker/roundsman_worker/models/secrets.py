"""The parts of a model's settings that are secret, and so are masked and never stored."""

import hmac
import json
from collections.abc import Iterator

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.runtime.secret_detection import SHORTEST_SECRET, secrets_in_setting
from roundsman_worker.models.keys import api_key
from roundsman_worker.models.options import extra

UNSTORED_OPTIONS = ("extra_headers", "extra_query")
"""They may hold credentials, so a run takes them from today's code instead of keeping them."""


def as_stored(model: Model) -> Model:
    options = {key: value for key, value in model.options.items() if key not in UNSTORED_OPTIONS}
    return model.model_copy(update={"options": options})


def secrets_of(model: Model) -> Iterator[str]:
    if len(key := api_key(model) or "") >= SHORTEST_SECRET:
        yield key
    for option in UNSTORED_OPTIONS:
        for name, value in extra(model, option).items():
            yield from secrets_in_setting(name, str(value))


def credential_id(model: Model, pepper: str) -> str:
    """Equal for models that show the same credentials. Only the fleet's key could confirm one."""
    try:
        shown = [api_key(model) or "", *sorted(secrets_of(model))]
    except SetupError:
        return ""  # asking the model will say what is wrong
    if not any(shown):
        return ""
    return hmac.digest(pepper.encode(), json.dumps(shown).encode(), "sha256").hex()
