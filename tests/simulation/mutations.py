"""Safeguards to take out of the product, to show that the simulation notices."""

import hashlib
from contextlib import nullcontext
from unittest.mock import patch

from roundsman.core import budget
from roundsman.scrubbing import Scrubber
from roundsman.store import link
from roundsman.store.scripts import Script
from roundsman_worker.steps import validate
from roundsman_worker.workplace import Round


def _edit_lua(name, old, new):
    load = link.script
    source = load(name, with_flags=True).source
    assert source.count(old) == 1, f"{name}.lua no longer has {old!r}"
    source = source.replace(old, new)
    edited = Script(source, hashlib.sha1(source.encode()).hexdigest())
    return patch.object(link, "script", lambda n, **how: edited if n == name else load(n, **how))


def _fence():
    """A commit no longer shows its token. The version check stays."""
    return _edit_lua("commit", "run.token ~= args.token", "false")


def _stored_intent():
    """A tool is called first, and its intent is stored with its result."""

    async def store_nothing(round, **_):
        pass

    return patch.object(Round, "save_intents", store_nothing)


def _reservation():
    """A model is called while any money is left, and nothing is held for the call."""

    class Free(budget.Quote):
        def micros(self, output_cap):
            return 0 if output_cap == self.output_cap else 1

        def cap_within(self, micros):
            return self.output_cap

    return patch.object(budget, "Quote", Free)


def _shared_holds():
    """A run takes no notice of the money that others hold under its caps."""
    return _edit_lua("reserve", "grant > unheld", "false")


def _cascade():
    """A cancel stops the run that it names, and none below it."""
    return _edit_lua("cancel", "do cancel(child) end", "do end")


def _approval():
    async def allow(round, call):
        return validate.ALLOW

    return patch.object(validate, "_ask_approval", allow)


def _scrubbing():
    return patch.object(Scrubber, "text", lambda scrubber, text: text)


SAFEGUARDS = {
    "fence": _fence,
    "intent": _stored_intent,
    "reservation": _reservation,
    "sharing": _shared_holds,
    "cascade": _cascade,
    "approval": _approval,
    "scrubbing": _scrubbing,
}


def without(safeguard):
    return SAFEGUARDS[safeguard]() if safeguard else nullcontext()
