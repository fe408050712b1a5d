"""What people and other systems did to a stored run is done to its rerun."""

import pytest

from roundsman import (
    Allow,
    Ask,
    Call,
    Deny,
    PlanFirst,
    Review,
    Say,
    Scripted,
    WaitFor,
    ask_user,
    sleep,
    tool,
)
from tests.integration.evaluation.shop import (
    FIND,
    SAY,
    clerk,
    compared,
    find,
    keep,
    pay,
    refund,
    results,
)


def test_an_approval_with_its_edit_is_given_to_the_same_call_only(serve):
    fleet, seen = serve(clerk(pay(250))), []
    fleet.resolve(fleet.run("Refund A."), "approve", arguments={"order": "A", "usd": 150})
    same = compared(fleet, clerk(pay(250)), checks=keep(seen))
    assert (same.verdict, same.diverged, results(seen[1])) == ("same", None, ["Refunded 150."])
    other = compared(fleet, clerk(pay(900)))
    assert (other.verdict, other.after.reason) == ("worse", "review_required")
    assert other.writes_added[0].status == "awaiting_review"
    assert fleet.client.handoffs() == []


def test_a_rejection_stands_and_a_call_that_gets_past_it_is_worse(serve):
    fleet, seen = serve(clerk(pay(250))), []
    fleet.resolve(fleet.run("Refund A."), "reject", message="Too much.")
    assert compared(fleet, clerk(pay(250)), checks=keep(seen)).verdict == "same"
    assert results(seen[1]) == ["A reviewer rejected this call. Too much."]
    unguarded = tool(effect="unsafe")(refund.function)
    assert compared(fleet, clerk(pay(250), tools=[unguarded])).verdict == "worse"


@pytest.mark.parametrize(
    ("effect", "is_approved"), [("unsafe", True), ("unsafe", False), ("read", True)]
)
def test_a_call_that_no_longer_needs_its_review_is_worse(effect, is_approved, serve):
    def agent(**rules):
        return clerk(pay(250), tools=[tool(effect=effect, **rules)(refund.function)])

    def check_needs_no_person(run):
        return not any(action.review_reason for action in run.actions)

    fleet = serve(agent(approval=True))
    packet = fleet.run("Refund A.")
    if is_approved:
        fleet.resolve(packet, "approve")
    assert compared(fleet, agent(approval=True)).verdict == "same"
    run = compared(fleet, agent())
    assert (run.verdict, run.why) == ("worse", "It now calls refund with no review.")
    assert compared(fleet, agent(), checks=[check_needs_no_person]).verdict == "better"


def test_a_read_that_a_reviewer_had_narrowed_is_worse_without_its_review(serve):
    def agent(**rules):
        tools = [tool(effect="read", **rules)(find.function), refund]
        return clerk(Call("find", order="*"), pay(), tools=tools)

    fleet = serve(agent(approval=True))
    fleet.resolve(fleet.run("Refund A."), "approve", arguments={"order": "A"})
    assert compared(fleet, agent(approval=True)).verdict == "same"
    assert compared(fleet, agent(), live_reads=True).verdict == "worse"


def test_leaving_out_a_duplicate_that_was_rejected_is_not_worse(serve):
    def policy(call, run):
        return Review("Again?") if call.tool == "refund" and run.successes("refund") else Allow()

    tools = [find, tool(effect="unsafe", repeatable=True)(refund.function)]
    fleet = serve(clerk(pay(), FIND, pay(), policy=policy, tools=tools))
    fleet.resolve(fleet.run("Refund A."), "reject", message="A duplicate.")
    assert compared(fleet, clerk(pay(), FIND, policy=policy, tools=tools)).verdict == "same"


def test_a_review_that_is_still_open_is_no_failure_to_improve_on(serve):
    fleet = serve(clerk(pay(250)))
    fleet.run("Refund A.")
    assert [compared(fleet, clerk(pay(usd))).verdict for usd in (250, 99)] == ["same", "worse"]


def test_resumes_are_repeated(serve):
    def policy(call, run):
        return Deny("No refunds.") if call.tool == "refund" else Allow()

    agent = clerk(FIND, pay(), policy=policy, max_rounds=1)
    fleet = serve(agent)
    denied = fleet.resolve(fleet.run("Refund A."), "resume", limits={"max_rounds": 5})
    assert fleet.resolve(denied, "resume", allow="2-1").ok
    assert compared(fleet, agent).verdict == "same"
    other = compared(fleet, clerk(FIND, pay(21), policy=policy, max_rounds=1))
    assert (other.verdict, other.after.reason) == ("worse", "policy_denied")


def test_messages_come_when_they_came(serve):
    heard = []

    def script(run):
        heard.append((run.rounds, run.messages))
        return Call("sleep", seconds=3600) if run.rounds in (0, 2) else Say(str(run.messages))

    agent = clerk(model=Scripted(script), tools=[sleep])
    fleet = serve(agent)
    run = fleet.start("Hello.")
    run.send("Hurry.")
    fleet.send(fleet.wait(run.id), "And another thing.")
    stored, heard[:] = heard.copy(), []
    rerun = compared(fleet, agent)
    assert heard == stored
    assert (rerun.verdict, rerun.after.output) == ("same", "('Hurry.', 'And another thing.')")
    at_once = compared(fleet, clerk(model=Scripted(lambda run: Say(str(len(run.messages))))))
    assert at_once.after.output == "2"


def test_a_wait_ends_at_once_as_it_ended(serve):
    @tool(effect="unsafe")
    def order_part(part: str) -> WaitFor:
        """Order a part."""
        return WaitFor(part, timeout_s=86_400)

    steps = [Call("ask_user", question="Which?"), Call("order_part", part="cog")]
    fleet, seen = serve(agent := clerk(*steps, tools=[ask_user, order_part])), []
    run = fleet.start("Order it.")
    run.answer("The cog.")
    fleet.wait(run.id)
    rerun = compared(fleet, agent, checks=keep(seen))
    assert (rerun.verdict, len(rerun.after.writes)) == ("same", 1)
    assert results(seen[1])[0] == "The cog."
    assert "cog timed out" in results(seen[1])[1]
    reworded = clerk(Call("ask_user", question="What?"), tools=[ask_user, order_part])
    assert compared(fleet, reworded, live_reads=True).verdict == "inconclusive"


def test_a_plan_is_confirmed_in_any_words(serve):
    fleet = serve(clerk(Say("1. Pay."), pay(), harness=PlanFirst()))
    assert fleet.resolve(fleet.run("Refund A."), "approve").ok
    assert compared(fleet, clerk(Say("1. Refund."), pay(), harness=PlanFirst())).verdict == "same"
    assert compared(fleet, clerk(pay())).why == "It now writes with no confirmed plan."


def test_a_harnesss_own_tools_have_stand_ins_too(serve):
    class Paying:
        tools = (refund,)

        def propose(self, run):
            return Ask() if run.rounds else pay(7)

    fleet = serve(clerk())
    fleet.run("Hello.")
    run = compared(fleet, clerk(SAY, tools=[find], harness=Paying()))
    assert [step.arguments["usd"] for step in run.writes_added] == [7]


def test_sub_agents_run_again_and_get_their_approvals(serve):
    def lead(*steps, task="Refund A."):
        return clerk(Call("payer", task=task), tools=[clerk(*steps, name="payer")])

    fleet = serve(lead(FIND, pay(250)))
    root = fleet.resolve(fleet.run("Refund A."), "approve")
    same = compared(fleet, lead(FIND, pay(250), task="Pay A back."))
    assert (same.run_id, same.verdict, same.after.rounds) == (root.run_id, "same", 5)
    blocked = compared(fleet, lead(FIND, pay(300)))
    assert (blocked.verdict, blocked.after.reason) == ("worse", "review_required")
    assert [(s.agent, s.arguments["usd"]) for s in blocked.writes_added] == [("payer", 300)]
    assert compared(fleet, clerk(FIND, pay(250), name="payer")).verdict == "same"
