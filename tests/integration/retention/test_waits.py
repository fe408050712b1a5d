"""What a wait leaves in the store: its notices, and the signals that nobody took."""

import json

from roundsman import Agent, Call, CeleryTask, Say, Scripted, ask_user
from roundsman.store.redis.connection import run_blocking

ASK = [Call("ask_user", question="Which parcel?"), Say("Done.")]


def test_a_sub_agents_question_goes_to_the_on_wait_of_the_agent_above(site):
    helper = Agent("helper", model=Scripted(ASK), tools=[ask_user])
    sinks = {"on_wait": [CeleryTask("asked")], "on_end": [CeleryTask("ended")]}
    fleet = site([Call("helper", task="Ask."), Say("Done.")], helper, **sinks)
    run = fleet.start("Go.", tenant="acme")

    (delivery,) = run_blocking(fleet.store.outbox.take(most=9, hold_ms=1000))
    (wait,), notice = run.info().waits, json.loads(delivery.packet_json)
    whose = {"id": delivery.id, "root_id": run.id, "agent": "helper", "tenant": "acme"}
    assert notice == {**wait.model_dump(mode="json"), **whose, "format": notice["format"]}
    assert (delivery.sink.name, fleet.stats()["waits_opened", "helper", "question"]) == ("asked", 1)


def test_untaken_signals_go_with_the_ending_and_notices_with_an_erasure(site):
    fleet = site(ASK, ask_user, on_wait=[CeleryTask("asked")])
    run = fleet.start("Go.")
    run.signal("unused", "The red parcel.")
    assert fleet.wait(run.id).ok
    assert fleet.stats()["waits_closed", "clerk", "question", "timed_out"] == 1
    fleet.archive_after()
    assert "Which parcel?" in fleet.stored_text()
    assert "red parcel" not in fleet.stored_text()

    fleet.client.erase(run.id)
    assert "parcel?" not in fleet.stored_text()


def test_a_question_that_is_asked_again_is_announced_again(site):
    fleet = site(ASK, ask_user, on_wait=[CeleryTask("asked")], max_tool_errors=1)
    fleet.resolve(fleet.run("Go."), "resume")
    assert len(run_blocking(fleet.store.outbox.take(most=9, hold_ms=1000))) == 2
