"""Tools and scripts that many tests share."""

from contextlib import contextmanager

import pytest

from roundsman import Call, Progress, Rejected, Say, ToolContext, tool

DONE = Say("Done.")


def spy(effect, *outcomes, name="work", **rules):
    """A tool that gives each outcome in turn and repeats the last; with none, it echoes `n`.

    An exception is raised, and a function is called. `seen` has each attempt's `n`, and
    `contexts` its context.
    """

    @tool(effect=effect, name=name, **rules)
    def work(ctx: ToolContext, n: int = 0):
        work.seen.append(n)
        work.contexts.append(ctx)
        outcome = outcomes[min(len(work.seen), len(outcomes)) - 1] if outcomes else n
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome() if callable(outcome) else outcome

    work.seen, work.contexts = [], []
    return work


def calls(*numbers, name="work"):
    return [Call(name, n=n) for n in numbers]


def for_ever(run):
    return Call("work", n=run.rounds)


def never_done(run):
    return Progress(missing=["The report is not written."])


def done_after(count):
    def progress(run):
        done = {a.id: a.result for a in run.actions if a.status == "succeeded"}
        return Progress(covered=done, missing=["More work."] if len(done) < count else [])

    return progress


def statuses(packet):
    return [action.status for action in packet.actions]


def events_of(fleet, packet, type):
    return [e.data for e in fleet.client.run(packet.run_id).events() if e.type == type]


@contextmanager
def rejected(code):
    with pytest.raises(Rejected) as refusal:
        yield
    assert refusal.value.code == code, refusal.value
