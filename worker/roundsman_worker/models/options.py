"""What a model's `options` may add to a request."""

from roundsman.core.errors import SetupError
from roundsman.core.model import Model
from roundsman.core.values import Json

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
