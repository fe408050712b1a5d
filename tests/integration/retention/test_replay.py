import asyncio

import pytest
from pydantic import SecretStr

from roundsman import Agent, Allow, Call, Deny, Limits, Scripted, tool
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_worker.replay import Replays
from tests.integration.agents.helpers import DONE, calls, done_after, spy
from tests.integration.retention.site import KEY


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


def test_fewer_denials_allowed_is_shown(site):
    def policy(call, run):
        return Deny("No.")

    fleet = site([*calls(1), DONE], spy("unsafe"), policy=policy, max_denials=1)
    found = changes(fleet, fleet.run("Go."), policy=policy)
    assert found == [(1, "limits", "go on", "policy_denied")]


def test_a_higher_cap_would_not_have_helped_a_tenant_with_no_money(site):
    fleet = site([*calls(1), DONE], spy("unsafe", cost_usd=0.5))
    run_blocking(fleet.store.tenants.set("default", monthly_usd=0.1))
    packet = fleet.run("Go.")
    assert packet.reason == "budget_exhausted"
    assert changes(fleet, packet, limits=Limits(max_cost_usd=9)) == []


@pytest.mark.parametrize(("key", "now"), [(KEY, "deny"), (KEY[::-1], "not judged")])
def test_a_secret_argument_is_judged_under_the_fleets_key_and_never_shown(site, key, now):
    @tool(effect="unsafe")
    def log_in(password: SecretStr):
        pass

    def policy(call, run):
        return Deny(f"{call.arguments['password'].get_secret_value()} is weak.")

    fleet = site([Call("log_in", password="hunter22hunter22"), DONE], log_in)
    today = Agent("clerk", model=Scripted([]), tools=[log_in], policy=policy)
    replays = Replays(fleet.store, [today], Settings(secret_key=key))
    (change,) = asyncio.run(replays.changes(fleet.run("Go.").run_id))
    assert (change.now, "hunter22" in change.why) == (now, False)
