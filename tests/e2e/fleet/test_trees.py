"""Real workers: one with the model's key, and one in another network without it."""

import json

from tests.support.processes import Fleet, until
from tests.support.provider import Answer, Call, Provider

KEY = "sk-only-at-home-5d1e7c"
# Each call is held before or after its effect: the calls begun, and the effects, that must follow.
CASES = {
    ("look", "after"): (2, 2),
    ("put", "after"): (2, 2),
    ("pay", "after"): (1, 1),
    ("pay", "before"): (1, 0),
    ("pay_checked", "after"): (1, 1),
    ("pay_checked", "before"): (2, 1),
}


def do_the_task(seen):
    name, side = json.loads(seen.texts("user")[0])
    return Answer("Done.") if seen.texts("result") else Answer(calls=[Call(name, {side: "killed"})])


def test_the_effect_rules_hold_when_both_workers_are_killed_during_remote_calls(
    server, tmp_path, world
):
    with (
        Provider(do_the_task, key=KEY) as provider,
        Fleet(server, tmp_path, app="tests.integration.trees.app", lease_s=2) as fleet,
    ):
        fleet.env["PROVIDER_URL"] = provider.url
        lab = fleet.spawn("worker", fleet.app, "--queues", "lab")
        (home,) = fleet.start(LEAF_KEY=KEY)
        run = fleet.submit(*CASES, agent="root")
        until(lambda: (len(world.seen("began")), len(world.seen("effect"))) == (6, 4))
        for worker in (lab, home):
            worker.kill()
            worker.start()
        world.open("killed")

        until(lambda: len(fleet.client.handoffs(reason="effect_unknown")) == 2)
        for doubt in fleet.client.handoffs():
            assert (doubt.actions[0].tool, run.packet()) == ("pay", None)
            landed = bool(world.seen("effect", doubt.run_id))
            fleet.client.resolve(doubt.id, "settle", by="on-call", happened=landed)
        assert [action.status for action in run.wait(timeout=60).actions] == ["succeeded"] * 6

        children = fleet.client.runs(agent="leaf")
        assert len(children) == len(CASES)
        for child in children:
            began, landed = (world.seen(what, child.id) for what in ("began", "effect"))
            assert (len(began), len(landed)) == CASES[tuple(json.loads(child.title))]
            assert len({call["key"] for call in began}) == 1
        assert {fact["value"] for fact in world.seen("key")} == {None}
        assert (len(provider.requests), provider.refusals) == (2 * len(CASES), [])
