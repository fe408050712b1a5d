"""Reads a resolution from the form in which it was typed."""

import json

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.packet import Packet
from roundsman.core.resolutions import LIMITS_THAT_MUST_RISE
from roundsman.core.values import Json
from roundsman_dispatcher.console.guard import Form


def details_in(form: Form) -> dict[str, Json]:
    """A field that was left empty is left out."""
    typed = {name: text for name, text in form.items() if text.strip()}
    details: dict[str, Json] = {
        name: typed[name] for name in ("action_id", "note", "message", "allow") if name in typed
    }
    if limits := {name: typed[name] for name in Limits.model_fields if name in typed}:
        details["limits"] = limits
    if "arguments" in form:
        details["arguments"] = _arguments(form["arguments"])
    if "happened" in typed:
        details["happened"] = {"yes": True, "no": False}.get(typed["happened"])
    if "result" in typed:
        details["result"] = _json_or_text(typed["result"])
    return details


def suggested_limits(packet: Packet) -> dict[str, float]:
    """Twice the total of each limit that would stop the run again at once."""
    used_up = {
        "max_rounds": packet.remaining.rounds == 0,
        "max_cost_usd": packet.remaining.usd == 0 and packet.spend.usd > 0,
        "max_seconds": packet.remaining.seconds == 0,
    }
    return {
        name: 2 * total or 1
        for name, total in packet.limits
        if total is not None
        and name in LIMITS_THAT_MUST_RISE
        and (name == packet.limit_hit or used_up.get(name))
    }


def _arguments(text: str) -> dict[str, Json]:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Rejected("invalid_arguments", f"The arguments are not JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise Rejected("invalid_arguments", "The arguments must be a JSON object.")
    return arguments


def _json_or_text(text: str) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
