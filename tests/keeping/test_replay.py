import asyncio

import pytest

from roundsman import Agent, Allow, Deny, Limits, Scripted
from roundsman.settings import Settings
from roundsman_worker.replay import Replays
from tests.agents.props import DONE, calls, done_after, spy


def changes(fleet, packet, tools=None, **today):
    work = spy("unsafe", cost_usd=0.5)
    agent = Agent("clerk", model=Scripted(pytest.fail), tools=tools or [work], **today)
    before = fleet.stored_text()
    found = asyncio.run(Replays(fleet.store, [agent], Settings()).changes(packet.run_id))
    assert (work.seen, fleet.stored_text()) == ([], before)
    return [(c.round, c.check, c.was, c.now) for c in found]


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ({}, []),
        (
            {"policy": lambda call, run: Deny("No.") if call.arguments["n"] == 2 else Allow()},
            [(2, "call", "allow", "deny")],
        ),
        (
            {"tools": [spy("unsafe", approval=lambda n: n == 3)]},
            [(3, "call", "allow", "review")],
        ),
        ({"limits": Limits(max_rounds=2)}, [(2, "limits", "go on", "max_rounds")]),
        ({"limits": Limits(max_cost_usd=1)}, [(3, "limits", "go on", "budget_exhausted")]),
        ({"done_when": done_after(9)}, [(4, "done_when", "not asked", "not done")]),
    ],
)
def test_each_changed_verdict_is_shown_and_nothing_runs(site, today, expected):
    fleet = site([*calls(1, 2, 3), DONE], spy("unsafe", cost_usd=0.5))
    packet = fleet.run("Go.")
    fleet.archive_after()
    assert changes(fleet, packet, **today) == expected


def test_a_limit_that_was_raised_since_is_shown(site):
    fleet = site([*calls(1, 2, 3), DONE], spy("unsafe", cost_usd=0.5), max_rounds=2)
    stopped = fleet.run("Go.")
    assert changes(fleet, stopped) == [(2, "limits", "max_rounds", "go on")]
    resumed = fleet.resolve(stopped, "resume", limits={"max_rounds": 9})
    assert changes(fleet, resumed, limits=Limits(max_rounds=2)) == []


def test_a_completion_that_today_would_not_accept_is_shown(site):
    fleet = site(calls(1, 2, 3), spy("unsafe", cost_usd=0.5), done_when=done_after(2))
    packet = fleet.run("Go.")
    assert changes(fleet, packet, done_when=done_after(2)) == []
    assert changes(fleet, packet, done_when=done_after(3)) == [(2, "done_when", "done", "not done")]
