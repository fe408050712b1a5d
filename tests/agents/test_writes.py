"""What a round costs the store."""

from collections import Counter

import pytest

from roundsman import Agent, Call, Say, Scripted, tool
from roundsman.store.redis.connection import finish
from roundsman.store.redis.database import Database
from roundsman_kit.testing import TestFleet

ROUNDS = 6


@tool(effect="unsafe")
async def act(turn: int) -> str:
    """Do one thing."""
    return "done"


@pytest.fixture
def scripts(monkeypatch):
    ran, run_script = Counter(), Database.run_with

    async def counted(link, name, *rest):
        ran[name] += 1
        return await run_script(link, name, *rest)

    monkeypatch.setattr(Database, "run_with", counted)
    return ran


@pytest.mark.parametrize(("monthly_usd", "leases"), [(None, 1), (100, ROUNDS)])
def test_a_run_that_stays_on_its_worker_and_shares_no_money_asks_for_one_lease(
    scripts, monthly_usd, leases
):
    model = Scripted(lambda run: Call("act", turn=run.rounds))
    with TestFleet(Agent("doer", model=model, tools=[act])) as fleet:
        if monthly_usd:
            finish(fleet._store.tenants.set("*", monthly_usd=monthly_usd))
        packet = fleet.run("Go.", limits={"max_rounds": ROUNDS})

    assert [action.status for action in packet.actions] == ["succeeded"] * ROUNDS
    assert (scripts["lease"], scripts["commit"]) == (leases, 2 * ROUNDS)


def test_a_turn_that_was_decided_in_ignorance_of_a_message_is_dropped():
    heard = []

    def decide(run):
        heard.append(run.messages)
        if len(heard) == 2:
            fleet.client.run(run.id).send("Stop.")
        return Say("Stopped.") if run.messages else Call("act", turn=run.rounds)

    with TestFleet(Agent("doer", model=Scripted(decide), tools=[act])) as fleet:
        packet = fleet.run("Go.")

    assert heard == [(), (), ("Stop.",)]
    assert (packet.output, packet.rounds, len(packet.actions)) == ("Stopped.", 2, 1)
