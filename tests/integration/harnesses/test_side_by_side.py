"""Conversations that a hook runs side by side get their own replies in a replay, in any order."""

import asyncio
import threading
from itertools import count

import agents
import pydantic_ai as pai
import pytest
from claude_agent_sdk import HookMatcher
from langchain.agents import create_agent
from langchain.agents.middleware import before_agent, before_model
from pydantic import create_model

from roundsman import Agent, Limits
from roundsman.authoring.port import ModelRequest, current_calls
from roundsman.core.log.transcript import UserText
from roundsman.harnesses.claude_code import ClaudeCode
from roundsman.harnesses.langchain import LangChain
from roundsman.harnesses.openai_agents import OpenAIAgents
from roundsman.harnesses.pydantic_ai import PydanticAI
from roundsman_kit import TestFleet
from roundsman_worker.loops import loop
from tests.support.frameworks import claude_code, langchain, openai_agents, pydantic_ai
from tests.support.frameworks.plain import Plain
from tests.support.provider import Answer, Call

REVIEWED = {"pay": {"approval": True}}
OWN_REPLIES = ["Of tone.", "Of fraud."]


def pay(usd: int) -> str:
    """Pay."""
    return "Paid."


class Race:
    """A hook that asks about two topics at once. In a replay, the other one starts first."""

    def __init__(self, ask):
        self.ask, self.replies = ask, []

    async def __call__(self, *_):
        late = "tone" if self.replies else "fraud"

        async def ask(topic):
            await asyncio.sleep(0.05 if topic == late else 0)
            return await self.ask(topic)

        self.replies.append(await asyncio.gather(ask("tone"), ask("fraud")))


def reply(seen):
    said = " ".join([seen.instructions, *seen.texts("user")])
    if topic := next((each for each in ("tone", "fraud") if f"Check {each}" in said), None):
        return Answer(f"Of {topic}.")
    if seen.texts("result"):
        return Answer("Done.")
    return Answer(calls=[Call(next(name for name in seen.tools if "pay" in name), {"usd": 5})])


@pytest.fixture
def serve(provider):
    def serve(harness, script=reply, **options):
        provider.play(script)
        return TestFleet(Agent("shop", model=provider.model(), harness=harness, **options))

    return serve


def in_pydantic_ai(race):
    agent = pai.Agent(tools=[pay])

    @agent.system_prompt
    async def checked():
        await race()
        return "Help."

    return PydanticAI(agent, rules=REVIEWED)


def in_openai_agents(race):
    @agents.input_guardrail
    async def checked(context, agent, prompt):
        await race()
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    agent = agents.Agent("Clerk", tools=[agents.function_tool(pay)], input_guardrails=[checked])
    return OpenAIAgents(agent, rules=REVIEWED)


def in_langchain(race):
    @before_agent
    async def checked(state, runtime):
        await race()

    graph = create_agent(langchain.ChatProvider(), [pay], middleware=[checked])
    return LangChain(graph, rules=REVIEWED)


def in_claude_code(race):
    async def checked(*_):
        await race()
        return {}

    hooks = {"UserPromptSubmit": [HookMatcher(None, [checked])]}
    return ClaudeCode(claude_code.options([pay], hooks=hooks), rules=REVIEWED)


@pytest.mark.parametrize(
    ("hosted", "framework"),
    [
        (in_pydantic_ai, pydantic_ai),
        (in_openai_agents, openai_agents),
        (in_langchain, langchain),
        (in_claude_code, claude_code),
    ],
    ids=["pydantic_ai", "openai_agents", "langchain", "claude_code"],
)
def test_agents_that_start_in_another_order_get_their_own_replies(hosted, framework, serve):
    race = Race(lambda topic: framework.ask_nested(f"Check {topic}."))
    with serve(hosted(race)) as fleet:
        packet = fleet.resolve(fleet.run("Go."), "approve")
    assert (packet.output, packet.rounds, race.replies) == ("Done.", 4, [OWN_REPLIES] * 2)


def asking(prompt, instructions):
    """In one scope. `{time}` is different in each request."""
    clock = count()

    async def ask(topic):
        fields = {"topic": topic, "time": next(clock)}
        request = ModelRequest(
            instructions=instructions.format(**fields),
            messages=[UserText(text=prompt.format(**fields))],
            scope="guard",
        )
        return (await current_calls.get().model(request)).turn.answer

    return ask


WORDINGS = [
    ("Check {topic}.", "Be strict."),
    ("Check {topic}.", "It is {time}."),
    ("A refund.", "Check {topic}."),
    ("A refund, at {time}.", "Check {topic}."),
]


@pytest.mark.parametrize("wording", WORDINGS)
def test_requests_are_told_apart_by_whichever_part_stays_the_same(wording, serve):
    race = Race(asking(*wording))
    fleet = serve(Plain([pay], rules=REVIEWED, check=race))
    packet = fleet.resolve(fleet.run("Go."), "approve")
    assert (packet.output, packet.rounds, race.replies) == ("Done.", 4, [OWN_REPLIES] * 2)


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_request_that_the_log_lacks_does_not_take_its_neighbours_reply(
    wording, serve, monkeypatch
):
    monkeypatch.setattr(loop, "RIVAL_TIMEOUT_S", 0.5)
    race = Race(asking(*wording))
    fleet = serve(Plain([pay], rules=REVIEWED, check=race), limits=Limits(max_rounds=1))
    stopped = fleet.run("Go.")
    assert (stopped.limit_hit, race.replies) == ("max_rounds", [])
    race.replies.append("cut short")
    assert fleet.resolve(stopped, "resume", limits={"max_rounds": 9}).reason == "review_required"
    assert race.replies[1:] == [OWN_REPLIES]


def test_equal_requests_get_their_replies_in_the_order_of_their_starting(serve):
    votes = []

    async def vote(scope, lag_s):
        await asyncio.sleep(lag_s)
        request = ModelRequest(messages=[UserText(text="Vote.")], scope=scope)
        return (await current_calls.get().model(request)).turn.answer

    async def check(prompt):
        lags = (0.05, 0) if votes else (0, 0.05)
        votes.append(await asyncio.gather(*map(vote, ("judge", "judge #2"), lags)))

    script = Answer("Yes."), Answer("No."), Answer(calls=[Call("pay", {"usd": 5})])
    fleet = serve(Plain([pay], rules=REVIEWED, check=check), [*script, Answer("Done.")])
    assert fleet.resolve(fleet.run("Go."), "approve").output == "Done."
    assert votes == [["Yes.", "No."]] * 2


def test_a_request_that_differs_throughout_still_gets_its_reply(serve):
    ask, replies = asking("Check {topic}, at {time}.", "It is {time}."), []

    async def check(prompt):
        replies.append([await ask("tone"), await ask("fraud")])

    fleet = serve(Plain([pay], rules=REVIEWED, check=check))
    packet = fleet.resolve(fleet.run("Go."), "approve")
    assert (packet.output, packet.rounds, replies) == ("Done.", 4, [OWN_REPLIES] * 2)


@pytest.mark.parametrize("wording", WORDINGS)
def test_a_lock_that_lets_another_request_through_first_swaps_no_replies(
    wording, serve, monkeypatch
):
    monkeypatch.setattr(loop, "STEP_TIMEOUT_S", 0.5)
    ask, lock = asking(*wording), asyncio.Lock()

    async def ask_in_turn(topic):
        async with lock:
            return await ask(topic)

    race = Race(ask_in_turn)
    fleet = serve(Plain([pay], rules=REVIEWED, check=race))
    packet = fleet.resolve(fleet.run("Go."), "approve")
    assert (packet.limit_hit, race.replies) == ("diverged", [OWN_REPLIES])


def test_requests_are_told_apart_by_their_output_types(serve):
    judge = pai.Agent(name="judge")

    async def ask(topic):
        verdict = create_model("Verdict", __doc__=f"Check {topic}.", text=str)
        return (await judge.run("A refund.", output_type=verdict)).output.text

    def script(seen):
        if "final_result" not in seen.tools:
            return reply(seen)
        topic = "tone" if "Check tone" in str(seen.body) else "fraud"
        return Answer(calls=[Call("final_result", {"text": f"Of {topic}."})])

    race = Race(ask)
    fleet = serve(in_pydantic_ai(race), script)
    assert fleet.resolve(fleet.run("Go."), "approve").output == "Done."
    assert race.replies == [OWN_REPLIES] * 2


def test_the_reply_to_a_request_that_timed_out_goes_to_no_other(serve, monkeypatch):
    monkeypatch.setattr(loop, "CONFLICT_TIMEOUT_S", 0.05)
    ask, replies = asking("Check {topic}.", ""), []
    was_sent, timed_out = threading.Event(), threading.Event()

    async def check(prompt):
        first = asyncio.create_task(ask("tone"))
        if timed_out.is_set():
            replies.append(await first)
        else:
            await asyncio.to_thread(was_sent.wait, 30)
            first.cancel()
            timed_out.set()
        replies.append(await ask("fraud"))

    def slowly(seen):
        was_sent.set()
        timed_out.wait(30)
        return reply(seen)

    fleet = serve(Plain([pay], rules=REVIEWED, check=check), slowly)
    packet = fleet.run("Go.")
    assert (packet.limit_hit, replies) == ("diverged", [])
    assert (fleet.resolve(packet, "resume").reason, replies) == ("review_required", OWN_REPLIES)


def test_an_output_guardrail_that_knows_the_time_is_replayed_with_no_wait(serve, monkeypatch):
    monkeypatch.setattr(loop, "RIVAL_TIMEOUT_S", 3600)
    clock = count()
    judge = agents.Agent("Judge", instructions=lambda _run, _agent: f"It is {next(clock)}.")

    @agents.output_guardrail
    async def check(context, agent, output):
        verdicts = (agents.Runner.run(judge, f"Check claim {n}.") for n in range(3))
        await asyncio.wait_for(asyncio.gather(*verdicts), 30)
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=False)

    harness = OpenAIAgents(agents.Agent("Clerk", output_guardrails=[check]))
    fleet = serve(harness, lambda seen: Answer("Hello."))
    assert fleet.send(fleet.run("Go."), "More.").output == "Hello."


def test_a_guardrails_new_instructions_do_not_unsettle_its_earlier_replies(serve, monkeypatch):
    monkeypatch.setattr(loop, "RIVAL_TIMEOUT_S", 3600)
    instructions = ["Be strict."]

    @before_model
    async def check(state, runtime):
        await langchain.ChatProvider().ainvoke([("system", instructions[-1]), "Check tone."])

    def script(seen):
        if "Check tone." in seen.texts("user") or (paid := len(seen.texts("result"))) == 2:
            return reply(seen)
        return Answer(calls=[Call("pay", {"usd": paid})])

    graph = create_agent(langchain.ChatProvider(), [pay], middleware=[check])
    fleet = serve(LangChain(graph, rules=REVIEWED), script)
    packet = fleet.run("Go.")
    instructions.append("Be very strict.")
    assert fleet.resolve(fleet.resolve(packet, "approve"), "approve").output == "Done."


def test_a_sub_agent_that_knows_the_time_goes_on_after_a_review(serve, monkeypatch):
    monkeypatch.setattr(loop, "RIVAL_TIMEOUT_S", 0.05)
    clock, tools = count(), [agents.function_tool(pay)]
    clerk = agents.Agent(
        "Clerk", instructions=lambda _run, _agent: f"It is {next(clock)}.", tools=tools
    )
    manager = agents.Agent("Manager", tools=[clerk.as_tool("clerk", "Pays.")])
    calls = [Call("clerk", {"input": "Pay."}), *(Call("pay", {"usd": usd}) for usd in (1, 2, 500))]
    script = [*(Answer(calls=[call]) for call in calls), Answer("Paid."), Answer("Done.")]
    rules = {"pay": {"approval": lambda usd: usd > 100}}
    fleet = serve(OpenAIAgents(manager, rules=rules), script)
    assert fleet.resolve(fleet.run("Go."), "approve").output == "Done."


def test_a_guardrail_does_not_get_the_reply_of_one_that_it_replaced(serve, monkeypatch):
    monkeypatch.setattr(loop, "STEP_TIMEOUT_S", 0.5)
    scopes = iter(["lenient", "strict"])

    async def check(prompt):
        request = ModelRequest(messages=[UserText(text="Check tone.")], scope=next(scopes))
        await current_calls.get().model(request)

    fleet = serve(Plain([pay], rules=REVIEWED, check=check))
    assert fleet.resolve(fleet.run("Go."), "approve").limit_hit == "diverged"
