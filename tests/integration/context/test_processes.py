"""Thinking, files and messages, across real workers."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import Fleet, until
from tests.support.provider import Answer, Call, Failure, Provider
from tests.support.provider_samples import image
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("context")


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with (
        Provider() as provider,
        Fleet(server, folder, "tests.integration.context.app", lease_s=2) as fleet,
    ):
        fleet.env["CONTEXT_PROVIDER"] = provider.url
        fleet.provider, (fleet.first_worker,) = provider, fleet.start()
        yield fleet


def test_signed_thinking_survives_a_takeover_and_goes_only_to_its_origin(fleet):
    provider, world = fleet.provider, World(fleet.folder)
    provider.play(
        [
            Answer(thinking="First thought.", calls=[Call("look", {"after": "kill"})]),
            Answer(thinking="Second thought.", calls=[Call("look", {"n": 2})]),
            Failure("billing"),
            Answer(thinking="Third thought.", calls=[Call("look", {"n": 3})]),
            Answer("Done"),
        ]
    )
    run = fleet.client.submit("thinker", "Look.", attachments=[image()])
    until(lambda: world.seen("effect"))
    run.send("Sent to the worker that dies.")
    fleet.add_worker()
    fleet.first_worker.kill()
    world.open("kill")

    assert (run.wait(timeout=60).output, provider.refusals) == ("Done", [])
    assert len(fleet.history(run.id, "taken_over")) == 1
    assert [(seen.protocol, seen.texts("thinking")) for seen in provider.requests] == [
        ("anthropic", []),
        ("anthropic", ["First thought."]),
        ("anthropic", ["First thought.", "Second thought."]),
        ("openai", []),
        ("openai", ["Third thought."]),
    ]
    for seen in provider.requests[1:]:
        assert seen.texts("user") == ["Look.", "Sent to the worker that dies."]
        assert seen.history[0].data == image()


def test_messages_that_race_with_endings_and_cancels_are_each_heard_once_and_in_order(fleet):
    texts = [f"m{number}" for number in range(15)]

    def converse(seed):
        run, dice = fleet.client.submit("echo", "Go."), random.Random(seed)
        for text in texts:
            time.sleep(dice.random() / 40)  # to land at different points of a round
            if dice.random() < 0.3:
                run.cancel()
            run.send(text)
        return run.wait(timeout=60).output

    with ThreadPoolExecutor() as threads:
        assert set(threads.map(converse, range(6))) == {" ".join(texts)}
