"""Makes a model's turn fit to store: no secrets, and no arguments past the limit."""

from roundsman.core.transcript import Text, Thinking, ToolCall, Turn
from roundsman.core.values import size_bytes
from roundsman_worker.steps.secret_arguments import declared_secrets, seal
from roundsman_worker.workplace import Round

MAX_NAME_CHARS = 128


def tidy(round: Round, turn: Turn) -> Turn:
    if declared := [found for call in turn.calls if (found := declared_secrets(round, call))]:
        round.learn_secrets(declared)
    parts = [
        _tidy_call(round, part) if isinstance(part, ToolCall) else _tidy_text(round, part)
        for part in turn.parts
    ]
    if parts == list(turn.parts):
        return turn
    # The provider's own copy of the turn is no longer ours.
    return turn.model_copy(update={"parts": tuple(parts), "response_id": None})


def _tidy_text(round: Round, part: Text | Thinking) -> Text | Thinking:
    text = round.scrubber.text(part.text)
    # A signature no longer fits text that was changed.
    return part if text == part.text else part.model_copy(update={"text": text, "native": {}})


def _tidy_call(round: Round, call: ToolCall) -> ToolCall:
    if size_bytes(call.arguments) > (max_bytes := round.run.limits.max_payload_bytes):
        fault = f"over the limit of {max_bytes} bytes"
        call = call.model_copy(update={"arguments": {}, "fault": fault})
    else:
        call = seal(round, call)
    name = round.scrubber.text(call.name)[:MAX_NAME_CHARS]
    return call if name == call.name else call.model_copy(update={"name": name})
