"""No message is lost, whenever it arrives."""

import threading
from types import SimpleNamespace

import pytest

from roundsman import Call, Progress, Rejected, Say, Scripted, ToolContext, tool
from roundsman.store.redis.database import Database
from tests.integration.context.reading import entries, page, prose
from tests.support import provider as wire
from tests.support.provider import Answer

LOOK = Call("page", number=1, chars=9)


@tool(effect="unsafe", approval=True)
async def pay() -> str:
    return "paid"


def echo(*first):
    """Takes those steps, and from then on says what it has been sent."""
    return Scripted(
        lambda run: first[run.rounds] if run.rounds < len(first) else Say("+".join(run.messages))
    )


def test_it_steers_a_live_run_at_its_next_round(fleet_of, provider, protocol):
    @tool(effect="read")
    def look(ctx: ToolContext) -> str:
        fleet.client.run(ctx.run_id).send("Only the blue ones.", by="on-call")
        return "red, blue"

    provider.play([Answer(thinking="Hmm", calls=[wire.Call("look")]), Answer("Blue")])
    fleet = fleet_of(provider.model(protocol), look)
    packet = fleet.run("List them.")
    said = [(said.kind, said.text) for said in provider.requests[1].history[-2:]]
    assert said == [("result", "red, blue"), ("user", "Only the blue ones.")]
    assert entries(fleet, packet, "heard") == [
        {"text": "Only the blue ones.", "by": "on-call", "from_inbox": True}
    ]


def test_it_reopens_a_finished_run_with_fresh_rounds_and_time(fleet_of, provider, protocol):
    provider.play([Answer("Paris", thinking="Hmm"), Answer("Rome")])
    fleet = fleet_of(provider.model(protocol), max_rounds=1)
    first = fleet.run("Capital of France?")
    fleet.advance(86_400)
    second = fleet.send(first, "And of Italy?")
    assert (second.run_id, second.reason, second.output) == (first.run_id, "end_turn", "Rome")
    assert provider.requests[1].texts("assistant") == ["Paris"]
    assert second.spend.usd > first.spend.usd
    assert fleet.client.packet(first.id).output == "Paris"


def test_it_brings_no_fresh_money(fleet_of):
    @tool(effect="read", cost_usd=3)
    async def dear(n: int) -> int:
        return n

    fleet = fleet_of(Scripted([Call("dear", n=1), Say("One"), Call("dear", n=2)]), dear)
    packet = fleet.send(fleet.run("Go."), "Again.")
    assert (packet.reason, packet.spend.usd) == ("budget_exhausted", 3)


def test_a_completed_run_answers_before_it_completes_again(fleet_of):
    steps = [LOOK, Call("page", number=2, chars=9), Say("Page 2 is short.")]
    fleet = fleet_of(Scripted(steps), page, done_when=lambda run: Progress(covered={}, missing=[]))
    packet = fleet.send(fleet.run("Read."), "And page 2?")
    assert (packet.reason, packet.output) == ("completed", "Page 2 is short.")


def test_after_a_cancel_in_mid_turn_the_history_is_valid(fleet_of, provider, protocol):
    @tool(effect="unsafe")
    def stop(ctx: ToolContext) -> str:
        fleet.client.run(ctx.run_id).cancel()
        return "stopping"

    provider.play([Answer(calls=[wire.Call("stop"), wire.Call("pay")]), Answer("Back")])
    fleet = fleet_of(provider.model(protocol), stop, pay)
    cancelled = fleet.run("Go.")
    packet = fleet.send(cancelled, "Carry on.")
    assert (cancelled.reason, packet.output) == ("user_cancel", "Back")
    assert [action.status for action in packet.actions] == ["succeeded", "cancelled"]


@pytest.mark.parametrize("max_rounds", [1, 5])
def test_one_that_comes_during_the_last_turn_is_answered(fleet_of, max_rounds):
    def model(run):
        if not run.rounds:
            fleet.client.run(run.id).send("Wait!", idempotency_key="once")
        return Say("+".join(run.messages) or "Finished")

    fleet = fleet_of(Scripted(model), max_rounds=max_rounds)
    assert fleet.run("Go.").output == "Wait!"


def test_it_takes_up_a_handoff_that_could_be_resumed(fleet_of):
    fleet = fleet_of(echo(LOOK), page, max_rounds=1)
    stopped = fleet.run("Go.")
    assert (stopped.reason, fleet.send(stopped, "Go on.").output) == ("max_rounds", "Go on.")
    assert fleet.client.handoffs() == []


@pytest.mark.parametrize("resolution", ["approve", "reject", "expiry"])
def test_it_waits_for_a_review_and_never_stands_in_for_one(fleet_of, resolution):
    fleet = fleet_of(echo(Call("pay")), pay)
    review = fleet.run("Go.")
    assert fleet.send(review, "Yes, pay.").id == review.id
    if resolution == "expiry":
        fleet.advance(8 * 86_400)
    else:
        fleet.resolve(review, resolution)
    packet = fleet.wait(review.run_id)
    assert packet.output == "Yes, pay."
    assert (packet.actions[0].status == "succeeded") == (resolution == "approve")


def test_it_waits_while_someone_has_claimed_the_handoff(fleet_of):
    fleet = fleet_of(echo(LOOK), page, max_rounds=1)
    stopped = fleet.run("Go.")
    fleet.client.claim(stopped.id, by="on-call")
    assert fleet.send(stopped, "Go on.").id == stopped.id
    fleet.client.release(stopped.id, by="on-call")
    assert fleet.wait(stopped.run_id).output == "Go on."


@pytest.mark.parametrize("moves", ["send", "cancel send", "send cancel", "send cancel send"])
def test_at_every_point_of_a_run_and_with_any_cancel(fleet_of, monkeypatch, moves):
    """The moves are made just before the fleet's first script, then its second, and so on."""
    fleet, run_script = fleet_of(echo(LOOK), page), Database.run
    race = SimpleNamespace(scripts_left=-1)
    texts = [f"m{index}" for index, move in enumerate(moves.split()) if move == "send"]

    async def interrupted(*args, **kwargs):
        if threading.current_thread() is not threading.main_thread():  # so not the client's own
            race.scripts_left -= 1
        if race.scripts_left == 0:
            race.scripts_left = -1
            for index, move in enumerate(moves.split()):
                run.send(f"m{index}") if move == "send" else run.cancel()
        return await run_script(*args, **kwargs)

    monkeypatch.setattr(Database, "run", interrupted)
    for point in range(1, 100):
        run = fleet.client.submit("reader", "Go.")
        race.scripts_left = point
        packet = fleet.wait(run.id)
        if race.scripts_left > 0:
            break
        assert [heard["text"] for heard in entries(fleet, packet, "heard")] == texts
        if moves.endswith("send"):
            assert packet.output == "+".join(texts), point
        else:
            assert packet.reason == "user_cancel" or packet.output == "", point
            assert fleet.send(packet, "again").output == "m0+again"
    assert 5 < point < 99


def test_a_key_makes_a_retry_harmless(fleet_of):
    fleet = fleet_of(echo())
    run = fleet.client.submit("reader", "Go.")
    for _ in range(2):
        run.send("Once.", idempotency_key="k")
        assert fleet.wait(run.id).output == "Once."
    with pytest.raises(Rejected) as refused:
        run.send("Something else.", idempotency_key="k")
    assert refused.value.code == "key_reused"


def test_a_message_that_would_not_fit_beside_the_prompt_is_refused(fleet_of, provider):
    run = fleet_of(provider.model()).client.submit("reader", prose(5000))
    with pytest.raises(Rejected, match="Beside the prompt"):
        run.send(prose(5000))
    run.send("Be brief.")


def test_what_cannot_be_kept_is_refused(fleet_of, provider):
    run = fleet_of(provider.model()).client.submit("reader", "Go.")

    def refusal(text):
        with pytest.raises(Rejected) as refused:
            run.send(text)
        return refused.value.code

    assert [refusal(" "), refusal(prose(6000))] == ["invalid_message", "prompt_too_long"]
    for _ in range(100):
        run.send("More.")
    assert refusal("More.") == "inbox_full"


def test_one_that_comes_with_a_resolution_is_a_message_like_any_other(fleet_of):
    fleet = fleet_of(echo(LOOK), page, max_rounds=1)
    stopped = fleet.run("Go.")
    with pytest.raises(Rejected) as refusal:
        fleet.resolve(stopped, "resume", limits={"max_rounds": 2}, message="x" * 5_000_001)
    assert refusal.value.code == "too_large"

    packet = fleet.resolve(stopped, "resume", limits={"max_rounds": 2}, message="First")
    assert fleet.send(packet, "Second").output == "First+Second"
