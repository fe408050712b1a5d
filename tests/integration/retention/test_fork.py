import pytest

from roundsman import Agent, Call, Say
from tests.integration.agents.helpers import DONE, calls, rejected, spy, statuses
from tests.integration.retention.site import Site
from tests.support import provider


def fork_of(fleet, packet, **where):
    return fleet.wait(fleet.client.run(packet.run_id).fork(**where).id)


def test_a_fork_repeats_no_write_from_before_or_after_its_round(site):
    pay, look = spy("unsafe", approval=True, cost_usd=1), spy("read", name="look")
    fleet = site([*calls(1), Call("look"), *calls(2), DONE], pay, look)
    source = fleet.resolve(fleet.resolve(fleet.run("Go.", tenant="acme"), "approve"), "approve")

    fork = fork_of(fleet, source, round=1)
    assert (fork.reason, fork.tenant, fork.id) == ("end_turn", "acme", f"{fork.run_id}-p1")
    assert (pay.seen, look.seen) == ([1, 2], [0, 0])
    assert [a.result for a in fork.actions] == [1, 0, 2]
    assert fork.actions[0].idempotency_key == source.actions[0].idempotency_key
    assert fork.actions[1].idempotency_key != source.actions[1].idempotency_key
    assert (fork.spend.usd, fleet.client.usage()[0].usd) == (0, 2)
    assert fleet.client.run(source.run_id).wait() == source

    run = fleet.client.run(fork.run_id)
    assert [event.data["packet_id"] for event in run.events() if event.type == "done"] == [fork.id]
    assert any('work({"n": 2}): succeeded' in str(row.result) for row in run.trace())
    assert min(row.cost_usd for row in run.trace()) == 0

    assert fork_of(fleet, fork, round=0).reason == "end_turn"
    assert pay.seen == [1, 2]


def test_a_fork_takes_another_course_and_can_be_sent_messages(site):
    def steps(run):
        return Call("work", n=len(run.messages)) if run.rounds < 2 else Say(str(run.messages))

    work = spy("unsafe", repeatable=True)
    fleet = site(steps, work)
    fork = fork_of(fleet, fleet.run("Go."), round=1, message="Other.")
    assert (fork.reason, work.seen) == ("review_required", [0, 0])
    fork = fleet.resolve(fork, "approve")
    assert work.seen == [0, 0, 1]
    assert fleet.send(fork, "More.").output == "('Other.', 'More.')"


def test_a_write_of_unknown_effect_is_never_made_by_a_fork(site):
    work = spy("unsafe", OSError("no answer"))
    fleet = site([*calls(1), DONE], work)
    source = fleet.run("Go.")
    with rejected("no_such_round"):
        fork_of(fleet, source, round=1)
    assert statuses(fork_of(fleet, source)) == ["blocked"]
    assert work.seen == [1]


def test_a_fork_has_fresh_rounds_and_needs_a_run_that_has_ended(site):
    fleet = site([*calls(1, 2, 3), DONE], spy("read"), max_rounds=2)
    run = fleet.client.submit("clerk", "Go.")
    with rejected("still_live"):
        run.fork()
    source = fleet.resolve(fleet.wait(run.id), "close")
    fleet.archive_after()
    assert (fork_of(fleet, source).reason, run.info().archived) == ("end_turn", True)


@pytest.mark.parametrize("protocol", provider.PROTOCOLS)
def test_a_hosted_model_accepts_the_history_of_a_fork_at_any_round(server, tmp_path, protocol):
    def answer(seen):
        if not seen.tools:
            return provider.Answer("A summary.")
        n = 1 + max((s.arguments["n"] for s in seen.history if s.kind == "call"), default=0)
        more = [provider.Call("work", {"n": n})] if n <= 8 else []
        return provider.Answer("Going on. " * 60, "Signed thinking.", more)

    work = spy("unsafe", "Long. " * 150)
    with provider.Provider(answer, window=1500) as hosted:
        agent = Agent("clerk", model=hosted.model(protocol, max_output_tokens=200), tools=[work])
        with Site(agent, server, tmp_path) as fleet:
            source = fleet.run("Go.")
            assert "summary" in [row.status for row in fleet.client.run(source.run_id).trace()]
            assert {fork_of(fleet, source, round=n).reason for n in (2, 7)} == {"end_turn"}
    assert (hosted.refusals, work.seen) == ([], list(range(1, 9)))


def test_a_fork_knows_that_a_call_was_rejected(site):
    fleet = site([*calls(1), DONE], spy("unsafe", approval=True))
    source = fleet.resolve(fleet.run("Go."), "reject")
    assert [action.rejected for action in fork_of(fleet, source, round=1).actions] == [True]
