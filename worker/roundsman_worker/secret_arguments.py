"""A call that holds a secret is stored masked, with what was masked sealed beside it.

Its tool gets exactly what the model sent, or does not run.
"""

from collections.abc import Iterator

from roundsman.core import log
from roundsman.core.log.transcript import Text, Thinking, ToolCall, Turn
from roundsman.core.secret_paths import (
    MASK,
    JsonPath,
    differences,
    leaves,
    misplaced_mask,
    replaced,
    secrets_in,
    value_at,
)
from roundsman.core.state.conversation import TurnState
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_text, size_bytes
from roundsman.runtime.secret_detection import is_secret_name
from roundsman_worker.scope import RunScope
from roundsman_worker.sealing import Hidden

MAX_NAME_CHARS = 128
COPIED_MASK = (
    f"not usable: {MASK} stands for a secret, which this call would overwrite or garble. "
    "Leave that part alone or send its real value; to mean the word itself, write it another way"
)
HOLDS_A_SECRET = "not usable: they hold a secret, and none may go to a sub-agent or a sandbox"


def declared_secrets(scope: RunScope, call: ToolCall) -> Hidden:
    """The arguments that are secret by their place, whatever they hold."""
    tool = scope.tools.get(call.name)
    found = {path: value_at(call.arguments, path) for path in _secret_before(scope, call.name)}
    if tool is None:  # a newer version of the app may have it, so names are all there is to go by
        named = ((path, value) for path, value in leaves(call.arguments) if path)
        found |= {path: value for path, value in named if is_secret_name(str(path[-1]))}
    elif tool.signature.has_secrets:
        found |= secrets_in(call.arguments, tool.signature.schema)
    return {path: value for path, value in found.items() if value not in (None, MASK)}


def seal(scope: RunScope, call: ToolCall) -> ToolCall:
    tool, declared = scope.tools.get(call.name), declared_secrets(scope, call)
    masked = replaced(call.arguments, dict.fromkeys(declared, MASK)) if declared else call.arguments
    masked = scope.scrubber.json(masked)
    changes: dict[str, Json] = {}
    if originals := dict(differences(call.arguments, masked)):
        found = {path: scope.scrubber.found_in(value) for path, value in originals.items()}
        sealed = scope.sealer.seal(found | declared, originals)
        changes = {"arguments": masked, "sealed": sealed}
        if tool and (tool.delegates or tool.where):  # both would keep it in the clear
            changes["fault"] = HOLDS_A_SECRET
    writes = tool is None or tool.rules.effect != "read"
    if writes and MASK in as_text(call.arguments) and _was_shown_a_mask(scope.run):
        changes["fault"] = COPIED_MASK
    return call.model_copy(update=changes) if changes else call


def unseal(scope: RunScope, action: ActionState, schema: Json) -> dict[str, Json] | None:
    """The arguments for the tool. None if a mask would be left where a secret belongs."""
    whole, call = action.arguments, action.call
    if call.sealed:
        if not (originals := scope.sealer.originals(call.sealed)):
            return None
        if misplaced_mask(whole, call.arguments) is not None:
            return None
        unedited = (at for at in originals if value_at(whole, at) == value_at(call.arguments, at))
        whole = replaced(whole, {at: originals[at] for at in unedited})
    return None if MASK in secrets_in(whole, schema).values() else whole


def unreadable_secrets(scope: RunScope) -> log.Stop | None:
    """A worker that cannot learn a run's secrets could not mask them, so it must not go on."""
    if all(map(scope.sealer.open, scope.run.ledger.sealed)):
        return None
    detail = "The run's secret arguments were encrypted under another ROUNDSMAN_SECRET_KEY."
    return log.Stop(reason="fatal_error", detail=detail, source="secret key")


def _secret_before(scope: RunScope, tool: str) -> Iterator[JsonPath]:
    """Where this run's earlier calls had secrets: another version of the app may know better."""
    sealer = scope.sealer
    for action in scope.run.ledger.by_id.values() if scope.run.ledger.sealed else ():
        if action.tool == tool and action.attempts and (sealed := action.call.sealed):
            secrets, originals = sealer.open(sealed), sealer.originals(sealed)
            yield from (path for path in originals if secrets[path] == originals[path])


def _was_shown_a_mask(run: Run) -> bool:
    said = (item.text for item in run.conversation.timeline if not isinstance(item, TurnState))
    told = (action.tool_result.text for action in run.ledger.by_id.values() if action.tool_result)
    fixed = (run.job.prompt, run.start.instructions if run.start else "")
    earlier = (message.content for message in run.job.history)
    return bool(run.ledger.sealed) or any(MASK in text for text in (*fixed, *earlier, *said, *told))


def sanitize(scope: RunScope, turn: Turn) -> Turn:
    """Make a turn fit to store: with no secrets, and no arguments over the size limit."""
    if declared := [found for call in turn.calls if (found := declared_secrets(scope, call))]:
        scope.learn_secrets(declared)
    parts = [
        sanitize_call(scope, part) if isinstance(part, ToolCall) else _sanitize_text(scope, part)
        for part in turn.parts
    ]
    if parts == list(turn.parts):
        return turn
    # The provider's own copy of the turn is no longer ours.
    return turn.model_copy(update={"parts": tuple(parts), "response_id": None})


def _sanitize_text(scope: RunScope, part: Text | Thinking) -> Text | Thinking:
    text = scope.scrubber.text(part.text)
    # A signature no longer fits text that was changed.
    return part if text == part.text else part.model_copy(update={"text": text, "native": {}})


def sanitize_call(scope: RunScope, call: ToolCall) -> ToolCall:
    if size_bytes(call.arguments) > (max_bytes := scope.run.limits.max_payload_bytes):
        fault = f"over the limit of {max_bytes} bytes"
        call = call.model_copy(update={"arguments": {}, "fault": fault})
    else:
        call = seal(scope, call)
    name = scope.scrubber.text(call.name)[:MAX_NAME_CHARS]
    return call if name == call.name else call.model_copy(update={"name": name})
