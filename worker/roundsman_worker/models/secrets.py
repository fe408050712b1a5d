"""The parts of a model's settings that are secret, and so are masked and never stored."""

import re
from collections.abc import Iterator

from roundsman.core.model import Model
from roundsman.scrubbing import SHORTEST_SECRET
from roundsman_worker.models.keys import api_key

UNSTORED_OPTIONS = ("extra_headers", "extra_query")
"""They may hold credentials, so a run takes them from today's code instead of keeping them."""
_CREDENTIAL = re.compile(r"auth|key|token|secret|password|cookie", re.IGNORECASE)


def as_stored(model: Model) -> Model:
    options = {key: value for key, value in model.options.items() if key not in UNSTORED_OPTIONS}
    return model.model_copy(update={"options": options})


def secrets_of(model: Model) -> Iterator[str]:
    candidates = [api_key(model) or ""]
    for option in UNSTORED_OPTIONS:
        if isinstance(extras := model.options.get(option), dict):
            named = (str(value) for name, value in extras.items() if _CREDENTIAL.search(name))
            candidates += [value.removeprefix("Bearer ") for value in named]
    return (secret for secret in candidates if len(secret) >= SHORTEST_SECRET)
