"""What a round costs the store."""

from collections import Counter

import pytest

from roundsman import Agent, Call, Scripted, tool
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


def test_a_round_takes_one_lease_and_commits_its_hold_its_intent_its_result_and_its_end(scripts):
    model = Scripted(lambda run: Call("act", turn=run.rounds))
    with TestFleet(Agent("doer", model=model, tools=[act])) as fleet:
        packet = fleet.run("Go.", limits={"max_rounds": ROUNDS})

    assert [action.status for action in packet.actions] == ["succeeded"] * ROUNDS
    assert (scripts["schedule/lease"], scripts["runs/commit"]) == (ROUNDS, 4 * ROUNDS)
