"""What a round costs the store."""

from collections import Counter

import pytest

from roundsman import Agent, Call, Progress, Say, Scripted, tool
from roundsman.store.redis.database import Database
from roundsman_kit.testing import TestFleet

ROUNDS = 6


@tool(effect="unsafe")
async def act(turn: int) -> str:
    """Do one thing."""
    return "done"


@pytest.fixture
def scripts(monkeypatch):
    ran, run_script = Counter(), Database.run

    async def counted(db, name, *rest, **args):
        ran[name] += 1
        return await run_script(db, name, *rest, **args)

    monkeypatch.setattr(Database, "run", counted)
    return ran


def test_a_round_takes_one_lease_and_commits_its_hold_its_intent_and_its_result(scripts):
    model = Scripted(lambda run: [Say("On it."), Call("act", turn=run.rounds)])
    with TestFleet(Agent("doer", model=model, tools=[act])) as fleet:
        packet = fleet.run("Go.", limits={"max_rounds": ROUNDS})

    assert [action.status for action in packet.actions] == ["succeeded"] * ROUNDS
    assert (scripts["schedule/lease"], scripts["runs/commit"]) == (ROUNDS, 3 * ROUNDS)
    assert not any(name.startswith("breakers/") for name in scripts)


def test_a_result_is_stored_before_done_when_is_asked():
    def done_when(run):
        stored.extend(entry.kind for entry in fleet.client.run(fleet.client.runs()[0].id).log())
        return Progress(covered={}, missing=[])

    stored, model = [], Scripted([Call("act", turn=0)])
    with TestFleet(Agent("doer", model=model, tools=[act], done_when=done_when)) as fleet:
        fleet.run("Go.")

    assert stored[-1] == "closed"
