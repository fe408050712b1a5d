"""Pydantic AI's own MCP client, with a real server in a child process."""

import sys

import pydantic_ai as pai
import pytest
from fastmcp.client.transports import StdioTransport
from pydantic_ai.mcp import MCPToolset

from roundsman import Agent, Call, Say, Scripted
from roundsman.harnesses.pydantic_ai import PydanticAI
from roundsman_kit import TestFleet
from tests.support.processes import ROOT


@pytest.mark.long
def test_an_error_goes_to_the_model_and_a_lost_answer_to_a_person(world, tmp_path):
    arguments = ["-m", "tests.integration.mcp.sdk_server", str(tmp_path)]
    server = MCPToolset(StdioTransport(sys.executable, arguments, cwd=str(ROOT), keep_alive=False))
    harness = PydanticAI(pai.Agent(toolsets=[server]), rules={"find": {"effect": "read"}})
    steps = [Call("find", id="none"), Call("refund", id="7", then="exit"), Say("Done.")]

    with TestFleet(Agent("shop", model=Scripted(steps), harness=harness)) as fleet:
        packet = fleet.run("Refund.")
        assert packet.reason == "effect_unknown" and "No such order." in packet.model_dump_json()
        assert fleet.resolve(packet, "settle", happened=True).output == "Done."

    assert len(world.seen("refund")) == 1

    steps = [Call("find", id="none"), Call("find", id="none"), Say("Done.")]
    unruled = PydanticAI(pai.Agent(toolsets=[server], retries=2))
    with TestFleet(Agent("shop", model=Scripted(steps), harness=unruled)) as fleet:
        first, second = fleet.run("Find.").actions
    assert "done in part" in first.error and "not made again" in second.error
