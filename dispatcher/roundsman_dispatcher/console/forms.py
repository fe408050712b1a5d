"""Reads a page's form: the text that was typed into it, and the decisions that it holds.

A page is one form, so every button posts all of its fields, and the next page can show them again.
A field is named `what:about`, as in `note:1-2` or `note:close`.
"""

import json
from dataclasses import dataclass, field
from typing import Self

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.values import Json, digest
from roundsman.core.views.display import json_or_text
from roundsman_dispatcher.console.security import Form

CHOICES = ("verdict", "allow", "retry")
"""Fields that are picked, not typed."""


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


@dataclass
class Draft:
    """The text that a person has typed on a page and that has not been acted on yet."""

    typed: Form = field(default_factory=dict)
    _rendered: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, form: Form) -> Self:
        """The fields that were changed. One that came filled in has its digest in `was:NAME`."""
        fields = (name for name in form if ":" in name and not name.startswith("was:"))
        blank = digest("")
        return cls({n: form[n] for n in fields if digest(form[n]) != form.get(f"was:{n}", blank)})

    def value_for(self, name: str, default: str = "") -> str:
        """The value to show in a field. This also records that the page has that field."""
        self._rendered.add(name)
        return self.typed.get(name, default)

    def is_about(self, about: str) -> bool:
        return any(name.endswith(f":{about}") for name in self.typed)

    def mark_sent(self, about: str, *names: str) -> None:
        for name in names:
            self.typed.pop(f"{name}:{about}", None)

    @property
    def left_over(self) -> Form:
        """Typed text that has no field on the page any more. Read it after the page is rendered."""
        return {
            name: text
            for name, text in self.typed.items()
            if name not in self._rendered and text.strip() and name.partition(":")[0] not in CHOICES
        }


@dataclass(frozen=True)
class Decision:
    """A resolution read from a form, as the arguments of `Client.resolve`."""

    resolution: str
    details: dict[str, Json]
    about: str
    """The second half of those fields' names: an action's id, `resume` or `close`."""
    fields: tuple[str, ...]
    """The form's fields that it was read from."""


def decision_on_run(form: Form, resolution: str) -> Decision:
    """Read a decision to resume or close the run."""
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
    """Read a decision for each call that was given a verdict, before any is acted on."""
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
        details["result"] = json_or_text(details["result"])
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
    """Refuse a repeated key: JSON keeps the last value, and the person may mean the first."""
    found: dict[str, Json] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"{name!r} is given twice")
        found[name] = value
    return found
