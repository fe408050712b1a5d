"""A run token's message never closes a handoff, even if it was sent before the handoff opened."""

from roundsman import Call, Say
from roundsman.core.views.public import VISITOR
from tests.integration.agents.helpers import spy


def test_it_waits_for_a_person_to_resume(fleet_of):
    def script(run):
        return Say(run.messages[-1]) if run.rounds else Call("work", n=0)

    work = spy("read", lambda: fleet.client.run(run.id).send("Go on.", by=VISITOR))
    fleet = fleet_of(script, work)
    run = fleet.client.submit("clerk", "Go.", limits={"max_rounds": 1})
    packet = fleet.wait(run.id)
    assert (packet.reason, packet.final, packet.rounds) == ("max_rounds", False, 1)

    fleet.client.resolve(packet.id, "resume", by="dana", limits={"max_rounds": 2})
    assert fleet.wait(run.id).output == "Go on."
