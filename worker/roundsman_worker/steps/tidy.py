"""Makes a model's turn fit to store: no secrets, and no arguments past the limit."""

from roundsman.core.transcript import Text, Thinking, ToolCall, Turn
from roundsman.core.values import size_bytes
from roundsman_worker.workplace import Round

MAX_NAME_CHARS = 128


def tidy(round: Round, turn: Turn) -> Turn:
    parts = tuple(_tidy_part(round, part) for part in turn.parts)
    if parts == turn.parts:
        return turn
    # The provider's own copy of the turn is no longer ours.
    return turn.model_copy(update={"parts": parts, "response_id": None})


def _tidy_part(round: Round, part: Text | Thinking | ToolCall) -> Text | Thinking | ToolCall:
    scrubber, max_bytes = round.scrubber, round.run.limits.max_payload_bytes
    if not isinstance(part, ToolCall):
        text = scrubber.text(part.text)
        # A signature no longer fits text that was changed.
        return part if text == part.text else part.model_copy(update={"text": text, "native": {}})
    name = scrubber.text(part.name)[:MAX_NAME_CHARS]
    if size_bytes(part.arguments) > max_bytes:
        fault = f"over the limit of {max_bytes} bytes"
        return part.model_copy(update={"name": name, "arguments": {}, "fault": fault})
    return part.model_copy(update={"name": name, "arguments": scrubber.json(part.arguments)})
