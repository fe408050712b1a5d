"""A hosted run keeps the promises where a framework's ways differ from Roundsman's own."""

import asyncio
import io
import json
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from urllib.request import urlopen

import agents
import pydantic_ai as pai
import pytest
from PIL import Image
from pydantic import BaseModel, ConfigDict, computed_field

from roundsman import (
    Agent,
    Attachment,
    Call,
    Limits,
    Question,
    Say,
    Scripted,
    ToolError,
    TransientError,
    ask_user,
)
from roundsman.authoring.port import PartlyDone
from roundsman.harnesses.openai_agents import OpenAIAgents
from roundsman.harnesses.pydantic_ai import PydanticAI
from roundsman_kit import TestFleet
from roundsman_worker.loops import loop
from roundsman_worker.loops.keeping import KeptLoops
from tests.support.frameworks.plain import Plain, ask_nested
from tests.support.provider import Answer, Provider
from tests.support.provider import Call as Calls

DONE = Say("Done.")
READ = {"effect": "read"}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(usd: int) -> str:
        paid.append(usd)
        return "Paid."

    return pay


def scripted(harness, *steps, **options):
    return TestFleet(Agent("shop", model=Scripted(steps), harness=harness, **options))


def served(harness, provider, *script, **options):
    provider.play(script)
    return TestFleet(Agent("shop", model=provider.model(), harness=harness, **options))


def one_by_one(*functions, rules=None):
    """An agent that asks for a reply's second call only once it has the outcome of the first."""
    tools = [pai.Tool(each, sequential=True) for each in functions]
    return PydanticAI(pai.Agent(tools=tools), rules=rules)


def statuses(packet):
    return [action.status for action in packet.actions]


# A reply whose calls come one by one


def test_a_call_from_before_a_cancel_is_not_made_after_it(pay, paid):
    harness = one_by_one(pay, rules={"pay": {"approval": lambda usd: usd > 100}})
    fleet = scripted(harness, [Call("pay", usd=500), Call("pay", usd=5)], DONE)
    run = fleet.client.run(fleet.run("Go.").run_id)
    run.cancel()
    packet = fleet.send(fleet.wait(run.id), "Pay nothing.")
    assert (packet.output, paid, statuses(packet)) == ("Done.", [], ["cancelled", "cancelled"])


@pytest.mark.parametrize("is_guarded", [False, True])
def test_an_agent_that_cannot_yet_see_the_message_after_a_cancel_makes_no_call(
    is_guarded, pay, paid
):
    async def check(prompt):
        return None

    rules = {"pay": {"approval": lambda usd: usd > 100}}
    steps = [Call("pay", usd=500), Call("pay", usd=5), Say("I was stopped."), DONE]
    if is_guarded:
        harness = Plain([pay], rules=rules, check=check)
    else:
        clerk = agents.Agent("Clerk", tools=[agents.function_tool(pay)]).as_tool("clerk", "")
        harness = OpenAIAgents(agents.Agent("Manager", tools=[clerk]), rules=rules)
        steps.insert(0, Call("clerk", input="Pay."))
    fleet = scripted(harness, *steps)
    run = fleet.client.run(fleet.run("Go.").run_id)
    run.cancel()
    assert (fleet.send(fleet.wait(run.id), "Pay nothing.").output, paid) == ("Done.", [])


def test_the_failures_of_one_reply_count_once():
    def pay(usd: int) -> str:
        raise ToolError("No funds.")

    fleet = scripted(one_by_one(pay), [Call("pay", usd=usd) for usd in range(6)], DONE)
    assert fleet.run("Go.").reason == "end_turn"


def test_a_resume_retries_no_call_that_the_framework_has_gone_on_from(paid):
    def pay(usd: int) -> str:
        if is_down:
            raise (ToolError if usd == 1 else TransientError)("The bank is down.")
        paid.append(usd)
        return "Paid."

    is_down, harness = True, one_by_one(pay, rules={"pay": {"retries": 0}})
    fleet = scripted(harness, [Call("pay", usd=1), Call("pay", usd=2)], DONE)
    packet, is_down = fleet.run("Go."), False
    assert (fleet.resolve(packet, "resume").reason, paid) == ("end_turn", [2])


def test_calls_that_come_in_another_order_are_no_divergence(monkeypatch, pay, paid):
    async def after_a_slow_hook(calls, call, names):
        await asyncio.sleep(0.1 * (harness.starts > 1 and call.arguments["usd"] == 1))
        return await Plain.call(harness, calls, call, names)

    monkeypatch.setattr(loop, "CONFLICT_TIMEOUT_S", 0.01)
    harness = Plain([pay], rules={"pay": {"approval": lambda usd: usd == 2}})
    harness.call = after_a_slow_hook
    fleet = scripted(harness, [Call("pay", usd=1), Call("pay", usd=2)], DONE)
    assert (fleet.resolve(fleet.run("Go."), "approve").reason, paid) == ("end_turn", [1, 2])


def test_a_call_outlasts_a_loop_that_was_lost_during_its_neighbour(paid):
    class Fragile(Plain):
        async def run(self, port):
            self.work = asyncio.create_task(super().run(port))
            with suppress(asyncio.CancelledError):
                await self.work
            raise TransientError("The child was killed.")

    async def pay(usd: int) -> str:
        paid.append(usd)
        if usd == 1:
            harness.work.cancel()
            await asyncio.sleep(0.01)
        return "Paid."

    harness = Fragile([pay])
    packet = scripted(harness, [Call("pay", usd=1), Call("pay", usd=2)], DONE).run("Go.")
    assert (packet.output, paid) == ("Done.", [1, 2])


# Rules


@pytest.mark.parametrize("rules", [READ, {"max_calls": 1}])
def test_a_tool_that_asks_for_approval_has_not_yet_had_its_call(rules, paid):
    def pay(ctx: pai.RunContext, usd: int) -> str:
        if not ctx.tool_call_approved:
            raise pai.ApprovalRequired
        paid.append(usd)
        return "Paid."

    harness = PydanticAI(pai.Agent(tools=[pay]), rules={"pay": rules})
    fleet = scripted(harness, Call("pay", usd=5), DONE)
    packet = fleet.run("Go.")
    assert packet.reason == "review_required"
    assert (fleet.resolve(packet, "approve").reason, paid) == ("end_turn", [5])


def test_a_rule_that_lacks_its_tools_prefix_stops_the_run(pay, paid):
    agent = pai.Agent(toolsets=[pai.FunctionToolset([pay]).prefixed("bank")])
    harness = PydanticAI(agent, rules={"pay": {"approval": True}})
    packet = scripted(harness, Call("bank_pay", usd=5), DONE).run("Go.")
    assert not paid and "The rules name pay, but the tool is bank_pay." in packet.detail


def test_a_rule_for_an_output_function_is_refused(pay, paid):
    agent = pai.Agent(output_type=pai.ToolOutput(pay, name="pay"))
    harness = PydanticAI(agent, rules={"pay": {"approval": True}})
    packet = scripted(harness, Call("pay", usd=5)).run("Go.")
    assert not paid and "pay has the rule approval" in packet.detail


def test_a_rule_for_a_handoff_that_was_built_directly_is_refused():
    async def escalate(context, written):
        return agents.Agent("Manager")

    handoff = agents.Handoff("escalate", "", {"type": "object"}, escalate, "Manager")
    agent = agents.Agent("Clerk", handoffs=[handoff])
    harness = OpenAIAgents(agent, rules={"escalate": {"approval": True}})
    packet = scripted(harness, Call("escalate"), DONE).run("Go.")
    assert "escalate has the rule approval" in packet.detail


# Errors for the model


@pytest.mark.parametrize(("rules", "reason"), [({}, "effect_unknown"), (READ, "end_turn")])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_write_that_turns_an_exception_into_a_retry_is_in_doubt(rules, reason, is_nested, paid):
    def pay(usd: int) -> str:
        try:
            paid.append(usd)
            raise TimeoutError
        except TimeoutError:
            raise pai.ModelRetry("Try again.") from None

    async def ask_clerk() -> str:
        return (await pai.Agent(tools=[pay]).run("Pay.")).output

    harness = PydanticAI(pai.Agent(tools=[ask_clerk, pay]), rules={"pay": rules} if rules else {})
    steps = [Call("ask_clerk")] * is_nested + [Call("pay", usd=5), DONE, DONE]
    assert (scripted(harness, *steps).run("Go.").reason, paid) == (reason, [5])


@pytest.mark.parametrize(("rules", "made"), [({}, [5, 6]), ({"repeatable": True}, [5, 5, 6])])
def test_a_write_that_an_mcp_server_did_in_part_is_not_made_again(rules, made, paid):
    def pay(usd: int) -> str:
        paid.append(usd)
        raise PartlyDone("The receipt was not sent.")

    calls = [Call("pay", usd=usd) for usd in (5, 5, 6)]
    packet = scripted(Plain([pay], rules={"pay": rules}), *calls, DONE).run("Go.")
    assert paid == made and all("done in part" in action.error for action in packet.actions)


@pytest.mark.parametrize("error", [ToolError, TransientError])
def test_a_tool_whose_agent_has_written_cannot_say_that_nothing_changed(error, pay, paid):
    async def consult() -> str:
        await ask_nested("Pay.", pay)
        raise error("The mail server is down.")

    steps = [Call("consult"), Call("pay", usd=5), DONE] * 2
    packet = scripted(Plain([consult]), *steps, DONE).run("Go.")
    assert (packet.reason, paid) == ("effect_unknown", [5])
    assert "The mail server is down." in packet.detail


def test_a_nested_write_that_raises_is_in_doubt_whoever_catches_it(paid):
    def pay(usd: int) -> str:
        paid.append(usd)
        raise TimeoutError

    async def consult() -> str:
        for _ in range(2):
            with suppress(TimeoutError):
                return await ask_nested("Pay.", pay)
        return "It could not be paid."

    steps = Call("consult"), Call("pay", usd=5), Call("pay", usd=5), DONE
    assert (scripted(Plain([consult]), *steps).run("Go.").reason, paid) == ("effect_unknown", [5])


def test_a_nested_call_with_broken_arguments_is_not_made(provider, paid):
    def pay(usd: int = 100) -> str:
        paid.append(usd)
        return "Paid."

    async def consult() -> str:
        return await ask_nested("Pay.", pay)

    script = [Answer(calls=[call]) for call in (Calls("consult", {}), Calls("pay", '{"usd": 5'))]
    served(Plain([consult]), provider, *script, Answer("No."), Answer("Done.")).run("Go.")
    assert not paid and "not valid JSON" in provider.requests[2].texts("result")[0]


def test_a_nested_tool_cannot_wait(provider):
    def confirm() -> Question:
        return Question("Sure?")

    async def consult() -> str:
        return await ask_nested("Ask.", confirm)

    harness = Plain([consult], rules={"consult": READ})
    packet = scripted(harness, Call("consult"), Call("confirm"), DONE, DONE).run("Go.")
    assert "confirm returns a wait" in packet.detail


# Dependencies


def test_a_call_that_waited_for_a_person_sees_what_its_neighbour_changed():
    def add(item: str) -> str:
        harness.deps["basket"].append(item)
        return "Added."

    rules = {"add": {"approval": lambda item: item == "gin"}}
    harness = Plain([add], rules=rules, deps=lambda run: {"basket": []})
    fleet = scripted(harness, [Call("add", item="tea"), Call("add", item="gin")], DONE)
    fleet.resolve(fleet.run("Go."), "approve")
    assert harness.deps == {"basket": ["tea", "gin"]}


def test_the_changes_of_parallel_reads_come_back_in_the_order_of_their_ending(pay):
    async def look(steps: int) -> str:
        for _ in range(steps):
            await asyncio.sleep(0)
        harness.deps["seen"].append(steps)
        return "Seen."

    rules = {"look": READ, "pay": {"approval": True}}
    harness = Plain([look, pay], rules=rules, deps=lambda run: {"seen": []})
    looks = [Call("look", steps=20), Call("look", steps=0)]
    agent = Agent("shop", model=Scripted([looks, Call("pay", usd=5), DONE]), harness=harness)
    fleet = TestFleet(agent, now="2027-01-01T00:00:00Z")
    fleet.resolve(fleet.run("Go."), "approve")
    assert harness.deps == {"seen": [0, 20]}


def test_a_list_may_be_the_dependencies(pay):
    def add(item: str) -> str:
        harness.deps.append(item)
        return "Added."

    harness = Plain([add, pay], flagged=["pay"], deps=lambda run: [])
    fleet = scripted(harness, Call("add", item="tea"), Call("pay", usd=5), DONE)
    fleet.resolve(fleet.run("Go."), "approve")
    assert harness.deps == ["tea"]


class Booking(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    day: date

    @computed_field
    def year(self) -> int:
        return self.day.year


@dataclass
class Diary:
    booking: Booking | None = None
    by_party: dict = field(default_factory=dict)


@pytest.mark.parametrize(
    ("make", "change", "replayed"),
    [
        (Diary, {"booking": Booking(day=date(2027, 1, 1))}, Diary(Booking(day=date(2027, 1, 1)))),
        (Diary, {"by_party": {frozenset("ab"): 1}}, Diary()),
        (lambda: {"client": None}, {"client": object()}, {"client": None}),
    ],
)
def test_an_awkward_field_of_the_dependencies_stops_no_run(make, change, replayed, pay):
    def book() -> str:
        getattr(harness.deps, "__dict__", harness.deps).update(change)
        return "Booked."

    harness = Plain([book, pay], flagged=["pay"], deps=lambda run: make())
    fleet = scripted(harness, Call("book"), Call("pay", usd=5), DONE)
    assert fleet.resolve(fleet.run("Go."), "approve").reason == "end_turn"
    assert harness.deps == replayed


# Endings


def test_a_reply_that_money_cut_off_is_asked_for_again_after_a_resume(provider, pay, paid):
    cut = Answer(thinking="Let me", finish="cut")
    script = cut, Answer(calls=[Calls("pay", {"usd": 5})]), Answer("Done.")
    harness = PydanticAI(pai.Agent(tools=[pay]))
    fleet = served(harness, provider, *script, limits=Limits(max_cost_usd=0.006))
    packet = fleet.run("Go.")
    assert (packet.reason, len(provider.requests)) == ("budget_exhausted", 1)
    assert packet.spend.usd > 0
    packet = fleet.resolve(packet, "resume", limits={"max_cost_usd": 1})
    assert (packet.output, paid) == ("Done.", [5])


def test_a_cut_reply_of_an_agent_that_was_handed_the_job_is_no_success(provider):
    async def hand_off(task: str) -> str:
        return (await pai.Agent().run(task)).output

    handing = Answer(calls=[Calls("final_result", {"task": "Write."})])
    script = handing, Answer("Dear", finish="cut"), handing, Answer("Dear all.")
    packet = served(PydanticAI(pai.Agent(output_type=hand_off)), provider, *script).run("Go.")
    assert packet.output == "Dear all."


class Receipt(BaseModel):
    usd: int


@pytest.mark.parametrize("framework", ["openai", "pydantic"])
def test_a_run_goes_on_after_its_framework_has_given_up_unless_it_wrote(framework, provider, pay):
    if framework == "openai":
        agent = agents.Agent("Clerk", tools=[agents.function_tool(pay)], output_type=Receipt)
        harness, bad = OpenAIAgents(agent), [Answer("No JSON.")] * 3
    else:
        agent = pai.Agent(tools=[pay], output_type=pai.PromptedOutput(Receipt))
        harness, bad = PydanticAI(agent), [Answer("No JSON.")] * 2
    good, paying = Answer('{"usd": 5}'), Answer(calls=[Calls("pay", {"usd": 5})])
    fleet = served(harness, provider, *bad, *bad, good, paying, *bad)
    packet = fleet.run("Go.")
    assert (packet.reason, packet.limit_hit) == ("fatal_error", "gave_up")
    packet = fleet.send(fleet.resolve(packet, "resume"), "In JSON.")
    assert packet.output == {"usd": 5}
    [prompt] = provider.requests[-1].texts("user")
    assert prompt.startswith("Go.") and prompt.endswith("In JSON.")

    packet, asked = fleet.send(packet, "Pay."), len(provider.requests)
    assert (fleet.resolve(packet, "resume").limit_hit, len(provider.requests)) == ("gave_up", asked)


@pytest.mark.parametrize("path", ["messages", "responses", "responses/compact"])
def test_a_plain_request_to_a_model_is_refused(provider, path):
    def draft() -> str:
        body = json.dumps({"model": "m"}).encode()
        return urlopen(f"{provider.url}/v1/{path}", body).read().decode()

    packet = scripted(Plain([draft], rules={"draft": READ}), Call("draft"), DONE).run("Go.")
    assert "would not be metered" in packet.detail and not provider.requests


def test_a_jobs_files_count_towards_the_memory_for_kept_loops():
    Image.new("RGB", (300, 300)).save(file := io.BytesIO(), "PNG", compress_level=0)
    harness = Plain([])
    fleet = scripted(harness, Call("ask_user", question="?"), DONE, tools=[ask_user])
    fleet._worker.loops = KeptLoops(max_mb=1)
    first, _ = (fleet.start("Go.", attachments=[Attachment(file.getvalue())]) for _ in range(2))
    first.answer("Yes.")
    assert (fleet.wait(first.id).output, harness.starts) == ("Done.", 3)
