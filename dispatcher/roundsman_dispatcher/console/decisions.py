"""Reads resolutions from the form in which they were typed."""

import json
from dataclasses import dataclass

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.values import Json
from roundsman_dispatcher.console.drafts import Draft
from roundsman_dispatcher.console.guard import Form

_RUN_FIELDS = {
    "resume": ("note", "message", "allow", "retry", *Limits.model_fields),
    "close": ("note",),
}
_VERDICTS: dict[str, tuple[str, dict[str, Json], tuple[str, ...]]] = {
    "approve": ("approve", {}, ("note", "message")),
    "reject": ("reject", {}, ("note", "message")),
    "happened": ("settle", {"happened": True}, ("note", "result")),
    "not_happened": ("settle", {"happened": False}, ("note",)),
}
"""For each choice about a call: its resolution, what it implies, and the fields that it sends."""


@dataclass(frozen=True)
class Decision:
    resolution: str
    details: dict[str, Json]
    about: str
    fields: tuple[str, ...]
    """The fields that it uses up."""


def decision_on_run(form: Form, resolution: str) -> Decision:
    if resolution not in _RUN_FIELDS:
        raise Rejected("not_an_option", f"{resolution!r} is neither resume nor close.")
    fields = _RUN_FIELDS[resolution]
    details = _filled_in(form, resolution, fields)
    if limits := {name: details.pop(name) for name in Limits.model_fields if name in details}:
        details["limits"] = limits
    if "retry" in details:
        details["retry"] = details["retry"] != "no"
    return Decision(resolution, details, resolution, fields)


def decisions_on_calls(form: Form, draft: Draft) -> list[Decision]:
    """One for each call that was given a verdict. All are read before any is made."""
    chosen = [name for name in form if name.startswith("verdict:") and form[name]]
    if not chosen:
        raise Rejected("invalid_resolution", "Nothing was decided: choose what to do with a call.")
    return [_decision_on_call(form, draft, name.partition(":")[2]) for name in chosen]


def _decision_on_call(form: Form, draft: Draft, action_id: str) -> Decision:
    if (verdict := form[f"verdict:{action_id}"]) not in _VERDICTS:
        raise Rejected("not_an_option", f"{verdict!r} is not something to do with a call.")
    resolution, implied, fields = _VERDICTS[verdict]
    details = {"action_id": action_id, **implied, **_filled_in(form, action_id, fields)}
    if "result" in details:
        details["result"] = _json_or_text(details["result"])
    # An empty box is a broken edit, and never stands for the model's own arguments.
    box = f"arguments:{action_id}"
    if verdict == "approve" and box in form and (box in draft.typed or not form[box]):
        details["arguments"], fields = _arguments(form[box]), (*fields, "arguments")
    return Decision(resolution, details, action_id, (*fields, "verdict"))


def _filled_in(form: Form, about: str, fields: tuple[str, ...]) -> dict[str, Json]:
    return {name: text for name in fields if (text := form.get(f"{name}:{about}", "")).strip()}


def _arguments(text: str) -> dict[str, Json]:
    try:
        arguments = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Rejected("invalid_arguments", f"The arguments are not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise Rejected("invalid_arguments", "The arguments must be a JSON object.")
    return arguments


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """JSON keeps the last of two values, and the person may have meant the first."""
    found: dict[str, Json] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is given twice")
        found[name] = value
    return found


def _json_or_text(text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
