"""A secret argument is stored masked, with its value sealed beside it, and is whole only in use."""

from roundsman.core.ledger import ActionState
from roundsman.core.secret_places import leaves, replaced, secrets_in
from roundsman.core.transcript import ToolCall
from roundsman.core.values import Json
from roundsman.scrubbing import MASK
from roundsman_worker.sealing import Hidden
from roundsman_worker.workplace import Round


def declared_secrets(round: Round, call: ToolCall) -> Hidden:
    tool = round.tools.get(call.name)
    if not (tool and tool.signature.has_secrets):
        return {}
    found = secrets_in(call.arguments, tool.signature.schema)
    return {path: value for path, value in found.items() if value != MASK}


def seal(round: Round, call: ToolCall) -> ToolCall:
    """An ordinary argument that holds a secret is sealed too, since masking would garble it."""
    hidden = declared_secrets(round, call)
    for path, value in leaves(replaced(call.arguments, dict.fromkeys(hidden))):
        if isinstance(value, str) and round.scrubber.text(value) != value:
            hidden[path] = value
    if not hidden:
        return call
    masked = replaced(call.arguments, dict.fromkeys(hidden, MASK))
    return call.model_copy(update={"arguments": masked, "sealed": round.place.sealer.seal(hidden)})


def unseal(round: Round, action: ActionState, schema: Json) -> dict[str, Json] | None:
    """None if the model copied a mask from its history, or this worker has another key."""
    sealed = action.call.sealed
    hidden = round.place.sealer.open(sealed) if sealed else {}
    masks = [path for path, value in leaves(action.arguments) if value == MASK]
    whole: dict[str, Json] = replaced(
        action.arguments, {path: hidden[path] for path in masks if path in hidden}
    )
    if (sealed and not hidden) or MASK in secrets_in(whole, schema).values():
        return None
    return whole
