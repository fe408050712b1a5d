"""Safeguards to take out of the product, to show that the simulation notices."""

import hashlib
from contextlib import ExitStack, nullcontext
from unittest.mock import patch

from roundsman.core.rules import handoffs, holds
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.redis import database
from roundsman.store.redis.scripts import Script
from roundsman_dispatcher.console.packets import act
from roundsman_worker import round as playing
from roundsman_worker.round import execute, verdicts
from tests.simulation.network import Network


def _edit_lua(name, old, new):
    load = database.script
    source = load(name, with_flags=True).source
    assert source.count(old) == 1, f"{name}.lua no longer has {old!r}"
    source = source.replace(old, new)
    edited = Script(source, hashlib.sha1(source.encode()).hexdigest())
    return patch.object(
        database, "script", lambda n, **how: edited if n == name else load(n, **how)
    )


def _together(*patches):
    stack = ExitStack()
    for each in patches:
        stack.enter_context(each)
    return stack


async def _no_objection(round):
    return None


def _fence():
    """A commit no longer shows its token. The version check stays."""
    return _edit_lua("commit", "run.token ~= args.token", "false")


def _stored_intent():
    """A tool is called first, and its intent is stored with its result."""

    async def store_nothing(round, first):
        return True

    return patch.object(execute, "_store_intents", store_nothing)


def _reservation():
    """A model is called while any money is left, and nothing is held for the call."""

    class Free(holds.Quote):
        def micros(self, output_cap):
            return 0 if output_cap == self.output_cap else 1

        def cap_within(self, micros):
            return self.output_cap

    return patch.object(holds, "Quote", Free)


def _shared_holds():
    """A run takes no notice of the money that others hold under its caps."""
    return _edit_lua("reserve", "grant > unheld", "false")


def _cascade():
    """A cancel stops the run that it names, and none below it."""
    return _edit_lua("cancel", "do cancel(child) end", "do end")


def _approval():
    async def allow(round, call):
        return verdicts.ALLOW

    return patch.object(verdicts, "_ask_approval", allow)


def _scrubbing():
    return patch.object(Scrubber, "text", lambda scrubber, text: text)


def _stall_grace():
    """The store does not notice that it was away."""
    return _edit_lua("sweep", "then note_sweep() end", "then end")


def _durability():
    """`call_durably` promises no more than `call`."""
    return patch.object(Network, "call_durably", Network.call)


def _write_order():
    """A run goes on while an attempt of its last write is still running."""
    return _together(
        *(patch.object(step, "await_earlier_writes", _no_objection) for step in (act, playing))
    )


def _settling():
    """A person may say that a call did not happen while it is still running."""
    return patch.object(handoffs, "check_stopped", lambda packet, decision: None)


def _routing():
    """Any worker plays any round, whichever tools it has."""
    return patch.object(playing, "better_release", _no_objection)


def _pinned_defaults():
    """An approved call runs with the defaults of whichever worker makes it."""

    def with_own_defaults(round, action):
        call = verdicts.parse_call(round, action)
        if isinstance(call, verdicts.Valid):
            written = {name: call.given[name] for name in action.call.arguments}
            call.arguments = call.tool.signature.read(written)
        return call

    return patch.object(verdicts, "parse_call", with_own_defaults)


SAFEGUARDS = {
    "fence": _fence,
    "intent": _stored_intent,
    "reservation": _reservation,
    "sharing": _shared_holds,
    "cascade": _cascade,
    "approval": _approval,
    "scrubbing": _scrubbing,
    "grace": _stall_grace,
    "durability": _durability,
    "order": _write_order,
    "settling": _settling,
    "routing": _routing,
    "defaults": _pinned_defaults,
}


def without(safeguard):
    return SAFEGUARDS[safeguard]() if safeguard else nullcontext()
