"""Safeguards to take out of the product, to show that the simulation notices."""

import hashlib
from contextlib import ExitStack, nullcontext
from unittest.mock import patch

from roundsman.core.rules import handoffs, holds
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.redis import database
from roundsman.store.redis.scripts import Script
from roundsman_worker.round import decide, execute, persist, reserve, resume, verdicts
from roundsman_worker.round.context import Round
from tests.simulation.network import Network


def _edit_lua(name, old, new):
    load = database.load_script
    source = load(name, with_flags=True).source
    assert source.count(old) == 1, f"{name}.lua no longer has {old!r}"
    source = source.replace(old, new)
    edited = Script(source, hashlib.sha1(source.encode()).hexdigest())
    return patch.object(
        database, "load_script", lambda n, **how: edited if n == name else load(n, **how)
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
    return _edit_lua("runs/commit", "run.token ~= args.token", "false")


def _stored_intent():
    """A tool is called first, and its intent is stored with its result."""

    commit = Round.commit

    async def commit_unless_about_to_call(round):
        if not round.run.ledger.in_flight:
            await commit(round)

    async def yes(round, call):
        return True

    return _together(
        patch.object(Round, "commit", commit_unless_about_to_call),
        patch.object(reserve, "_is_safe_to_begin", yes),
    )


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
    return _edit_lua("tenants/reserve", "grant > unheld", "false")


def _batch_cap():
    """A run takes no notice of its batch's cap."""
    return _edit_lua("tenants/reserve", "if batch then respect(", "if false then respect(")


def _cascade():
    """A cancel stops the run that it names, and none below it."""
    return _edit_lua("runs/cancel", "do cancelling.cancel(child, by) end", "do end")


def _approval():
    async def allow(round, call):
        return verdicts.ALLOW

    return patch.object(verdicts, "_ask_approval", allow)


def _scrubbing():
    return patch.object(Scrubber, "text", lambda scrubber, text: text)


def _stall_grace():
    """The store does not notice that it was away."""
    return _edit_lua(
        "schedule/sweep", "then workers.expect_sweep(args.next_within_ms) end", "then end"
    )


def _durability():
    """`call_durably` promises no more than `call`."""
    return patch.object(Network, "call_durably", Network.call)


def _write_order():
    """A run goes on while an attempt of its last write is still running."""
    return _together(
        *(patch.object(step, "await_earlier_writes", _no_objection) for step in (reserve, persist))
    )


def _settling():
    """A person may say that a call did not happen while it is still running."""
    return patch.object(handoffs, "check_stopped", lambda packet, decision: None)


def _routing():
    """Any worker plays any round, whichever tools it has."""
    return _together(
        *(patch.object(step, "leave_to_better_release", _no_objection) for step in (resume, decide))
    )


def _pinned_defaults():
    """An approved call runs with the defaults of whichever worker makes it."""

    async def with_own_defaults(round, call):
        written = {name: call.given[name] for name in call.action.call.arguments}
        call.arguments = call.tool.signature.read(written)
        await attempt(round, call)

    attempt = execute._attempt
    return patch.object(execute, "_attempt", with_own_defaults)


def _start():
    """A job gets its place in line as it is submitted, whatever its start."""
    return _edit_lua("runs/submit", "if queues.is_before_start(run) then", "if false then")


def _progress():
    """A dispatcher fires a schedule that another has moved on since it looked."""
    return _edit_lua("cron/fire", "plan.done_before == tonumber(schedule.done)", "true")


def _likeness():
    """A schedule with no name is a new one once its prompt changes."""
    return _edit_lua("fleet/register", "same('timing'),", "")


SAFEGUARDS = {
    "fence": _fence,
    "intent": _stored_intent,
    "reservation": _reservation,
    "sharing": _shared_holds,
    "batch": _batch_cap,
    "cascade": _cascade,
    "approval": _approval,
    "scrubbing": _scrubbing,
    "grace": _stall_grace,
    "durability": _durability,
    "order": _write_order,
    "settling": _settling,
    "routing": _routing,
    "defaults": _pinned_defaults,
    "start": _start,
    "progress": _progress,
    "likeness": _likeness,
}


def without(safeguard):
    return SAFEGUARDS[safeguard]() if safeguard else nullcontext()
