"""Schedules in users' own tests, where the clock jumps."""

from datetime import UTC, datetime

from roundsman import Agent, Call, Limits, Say, Schedule, Scripted, ToolContext, tool
from roundsman_kit.testing import TestFleet
from tests.integration.schedules.site import DAY, HOUR

FRIDAY = datetime(2027, 3, 26, tzinfo=UTC)
"""Two days before Europe's clocks go forward."""


def test_a_jump_of_days_fires_each_morning_at_its_local_time():
    seen = []

    @tool(effect="read")
    def gather(ctx: ToolContext):
        seen.append((ctx.tenant, ctx.data, dict(ctx.tags)))

    terms = {"tenant": "acme", "data": {"team": 7}, "tags": {"kind": "digest"}, "name": "am"}
    schedule = Schedule("0 7 * * 1-5", "Write the digest.", tz="Europe/Oslo", **terms)
    script = Scripted([Call("gather"), Say("Done.")])
    agent = Agent("digest", model=script, tools=[gather], schedules=[schedule])
    with TestFleet(agent, now=FRIDAY) as fleet:
        fleet.advance(5 * DAY)
        runs = fleet.client.runs(tags={"schedule": "digest:am"})[::-1]
        (info,) = fleet.client.schedules(tenant="acme")
        assert fleet.client.schedules(tenant="other") == fleet.client.schedules(agent="d") == []

    assert [f"{run.created_at:%a %H:%M}" for run in runs] == ["Fri 06:00", "Mon 05:00", "Tue 05:00"]
    assert {run.state for run in runs} == {"end_turn"}
    tags = {"kind": "digest", "schedule": "digest:am", "scheduled_for": "2027-03-26T07:00:00+01:00"}
    assert seen[0] == ("acme", {"team": 7}, tags)
    assert (info.next_at.isoformat(), info.last_run_id) == ("2027-03-31T07:00:00+02:00", runs[2].id)
    assert info.description == "At 07:00 on Monday through Friday"


def test_a_run_that_waits_for_a_person_holds_up_no_later_firing():
    send = tool("unsafe", name="send", approval=True)(lambda: "sent")
    schedules = [Schedule("@hourly", "Go.")]
    agent = Agent("mailer", model=Scripted([Call("send")]), tools=[send], schedules=schedules)
    with TestFleet(agent, now=FRIDAY) as fleet:
        fleet.advance(2 * HOUR)
        assert fleet.wait(fleet.client.fire_schedule("mailer:1").id).reason == "review_required"
        assert len(fleet.client.handoffs()) == 3


def test_a_sub_agents_forgotten_handoff_does_not_silence_a_schedule():
    @tool(effect="unsafe", approval=True)
    def pay():
        return "paid"

    limits = Limits(review_ttl_s=30 * 86_400)
    helper = Agent("helper", model=Scripted([Call("pay")]), tools=[pay], limits=limits)
    model, daily = Scripted([Call("helper", task="Pay.")]), Schedule("@daily", "Go.")
    with TestFleet(Agent("boss", model=model, tools=[helper], schedules=[daily])) as fleet:
        fleet.advance(3 * 86_400)
        assert len(fleet.client.handoffs()) == 3
