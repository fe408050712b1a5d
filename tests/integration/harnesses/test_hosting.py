"""What hosts a framework's loop, whichever the framework."""

import asyncio
import time
from dataclasses import dataclass, field
from datetime import date

import aiohttp
import pytest

from roundsman import Agent, Call, Limits, Say, Scripted, SetupError, ask_user
from roundsman.authoring.port import ModelRequest, current_calls
from roundsman.core.log.transcript import Turn, UserText
from roundsman.harnesses import tool_context
from roundsman_kit import TestFleet
from roundsman_worker.loops import loop
from tests.support.frameworks.plain import Plain, ask_nested
from tests.support.processes import until
from tests.support.provider import PROTOCOLS, Answer, Failure, Tokens
from tests.support.provider import Call as Calls

READ = {"find": {"effect": "read"}}
FIND, REFUND = Calls("find", {"order": 7}), Calls("refund", {"usd": 5})


def find(order: int) -> str:
    """Find an order."""
    return f"Order {order} has shipped."


def refund(usd: float) -> str:
    """Refund an amount."""
    return "Refunded."


async def consult(prompt: str) -> str:
    """Ask an expert."""
    return await ask_nested(prompt)


def fleet_of(harness, provider, *script, protocol="openai", **options):
    provider.play(script)
    model = provider.model(protocol, max_output_tokens=1000)
    return TestFleet(Agent("shop", model=model, harness=harness, **options))


def scripted(harness, *steps, **options):
    return TestFleet(Agent("shop", model=Scripted(steps), harness=harness, **options))


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_thinking_goes_back_to_the_model_though_the_framework_never_had_it(provider, protocol):
    harness = Plain([find, refund], rules=READ, flagged=["refund"])
    script = Answer(thinking="Look first.", calls=[FIND]), Answer(calls=[REFUND]), Answer("Done.")
    fleet = fleet_of(harness, provider, *script, protocol=protocol, instructions="Be kind.")
    packet = fleet.resolve(fleet.run("Refund 7."), "approve")
    assert (packet.reason, packet.output, harness.starts) == ("end_turn", "Done.", 2)
    assert provider.requests[-1].texts("thinking") == ["Look first."]
    assert provider.requests[-1].instructions == "Be kind."


def test_a_server_that_reuses_call_ids_gets_each_call_made(provider):
    calls = [Calls("find", {"order": n}, id="call_0") for n in range(3)]
    script = Answer(calls=calls[:2]), Answer(calls=calls[2:]), Answer("Done.")
    fleet = fleet_of(Plain([find], rules=READ), provider, *script, protocol="openai-chat")
    assert fleet.run("Find.").reason == "end_turn"
    assert provider.requests[-1].texts("result") == [find(n) for n in range(3)]


@pytest.mark.parametrize("bad", [Answer("The refund is", finish="cut"), Answer("")])
def test_a_reply_that_is_no_answer_is_no_success(provider, bad):
    assert fleet_of(Plain([]), provider, bad, Answer("Done.")).run("Go.").output == "Done."
    assert "The job is not finished." in provider.requests[-1].texts("user")[-1]
    packet = fleet_of(Plain([]), provider, bad, bad).run("Go.")
    assert (packet.reason, packet.output) == ("no_tool_calls", None)


def test_a_hold_covers_a_request_that_the_framework_has_rewritten(provider):
    def rewrite(messages):
        return [UserText(text="x" * 4000 if len(messages) == 1 else "é" * 2000), *messages[1:]]

    script = Answer(calls=[FIND], usage=Tokens(50, 5)), Answer("Done.")
    holds = {}
    for edit in (rewrite, list):
        fleet = fleet_of(Plain([find], rules=READ, edit=edit), provider, *script)
        entries = fleet.client.run(fleet.run("x" * 4000).run_id).log()
        holds[edit] = [e.data["input_bound"] for e in entries if e.kind == "asked"][1]
    assert holds[list] < 500 < 4000 < holds[rewrite]


def test_a_history_that_the_framework_has_cut_is_mended_and_keeps_a_persons_message(provider):
    harness = Plain([find, refund], rules=READ, flagged=["refund"], edit=lambda all: all[-1:])
    script = Answer(calls=[REFUND]), Answer(calls=[FIND]), Answer("Done.")
    fleet = fleet_of(harness, provider, *script, protocol="anthropic")
    assert fleet.resolve(fleet.run("Go."), "reject", message="No.").reason == "end_turn"
    assert provider.requests[-1].texts("user") == [find(7)]

    fleet = fleet_of(harness, provider, *script, protocol="anthropic")
    fleet.resolve(fleet.run("Go."), "approve", message="Only this once.")
    assert provider.requests[-1].texts("user") == [find(7), "Only this once."]


def test_a_request_that_does_not_fit_stops_the_run(provider):
    assert (
        fleet_of(Plain([]), provider, Failure("overflow")).run("Go.").reason == "context_overflow"
    )


def test_an_outage_is_waited_out_with_the_loop_kept(provider):
    harness = Plain([])
    packet = fleet_of(harness, provider, Failure(), Failure(), Answer("Done.")).run("Go.")
    assert (packet.output, harness.starts) == ("Done.", 1)


# Guardrails


async def ask_a_guard(prompt):
    request = ModelRequest(messages=[UserText(text=prompt)], scope="guard")
    verdict = (await current_calls.get().model(request)).turn.answer
    return None if verdict == "Fine." else verdict


def test_a_guardrail_is_metered_and_unseen_and_its_trip_can_be_followed_by_a_message(provider):
    script = Answer("Homework."), Answer("Fine."), Answer("Hello.")
    fleet = fleet_of(Plain([], check=ask_a_guard), provider, *script)
    packet = fleet.run("Do my sums.")
    assert (packet.reason, packet.limit_hit) == ("policy_denied", "guardrail")
    assert "Homework." in packet.detail and packet.spend.usd > 0
    assert fleet.resolve(packet, "resume").limit_hit == "guardrail"
    assert fleet.send(packet, "Hi.").output == "Hello."
    assert provider.requests[-1].texts("user") == ["Hi."]
    events = fleet.client.run(packet.run_id).events()
    assert "".join(e.data["text"] for e in events if e.type == "text_delta") == "Hello."


def test_a_message_in_mid_course_does_not_get_past_an_input_guardrail(provider):
    def find(order: int) -> str:
        fleet.client.run(tool_context().run_id).send("Do my sums.")
        return "Shipped."

    script = Answer("Fine."), Answer(calls=[FIND]), Answer("Shipped."), Answer("Homework.")
    fleet = fleet_of(Plain([find], rules=READ, check=ask_a_guard), provider, *script)
    assert fleet.run("Where is 7?").limit_hit == "guardrail"
    seen = ["Do my sums." in request.texts("user") for request in provider.requests]
    assert seen == [False, False, False, True]


# Dependencies


@dataclass
class Basket:
    client: object
    items: list[date] = field(default_factory=list)
    token: str | None = None


def test_what_tools_changed_in_the_dependencies_is_back_in_a_replay_and_is_not_readable():
    def find(order: int) -> str:
        harness.deps.items.append(date(2027, 1, order))
        harness.deps.token = "tok-of-its-own"
        return "Found."

    def refund(usd: float) -> str:
        return repr(harness.deps)

    harness = Plain([find, refund], flagged=["refund"], deps=lambda run: Basket(run.deps))
    steps = Call("find", order=1), Call("find", order=2), Call("refund", usd=5), Say("Done.")
    fleet = TestFleet(Agent("shop", model=Scripted(steps), harness=harness), deps="pool")
    packet = fleet.run("Go.")
    assert "tok-of" not in repr(fleet.client.run(packet.run_id).log())
    expected = Basket("pool", [date(2027, 1, 1), date(2027, 1, 2)], "tok-of-its-own")
    assert fleet.resolve(packet, "approve").actions[-1].result == repr(expected)
    assert harness.starts == 2


# Model calls inside tools


def test_nested_calls_side_by_side_and_in_a_thread_are_all_metered(provider):
    def consult_in_thread(prompt: str) -> str:
        return asyncio.run(ask_nested(prompt))

    def reply(seen):
        if seen.tools and not seen.texts("result"):
            return Answer(calls=calls, usage=Tokens(100, 10))
        return Answer("Fine.", usage=Tokens(100, 10))

    names = ["consult", "consult", "consult_in_thread"]
    calls = [Calls(name, {"prompt": str(n)}) for n, name in enumerate(names)]
    harness = Plain([consult, consult_in_thread], rules=dict.fromkeys(names, READ["find"]))
    fleet = fleet_of(harness, provider)
    provider.play(reply)
    packet = fleet.run("Go.")
    assert (packet.reason, packet.rounds, packet.spend.usd) == ("end_turn", 2, 5 * 120 / 1e6)
    run = fleet.client.run(packet.run_id)
    scopes = sorted(row.scope for row in run.trace() if row.status == "nested")
    assert scopes == ["in consult", "in consult", "in consult_in_thread"]
    assert run.request(round=2) == provider.requests[-1].body


def test_a_nested_call_that_the_cap_refuses_is_made_after_a_resume(provider):
    async def consult(prompt: str) -> str:
        return await ask_nested(prompt * 20_000)

    script = Answer(calls=[Calls("consult", {"prompt": "x"})]), Answer("Fine."), Answer("Done.")
    harness = Plain([consult], rules={"consult": {"effect": "read"}})
    fleet = fleet_of(harness, provider, *script, limits=Limits(max_cost_usd=0.01))
    packet = fleet.run("Go.")
    assert (packet.reason, len(provider.requests)) == ("budget_exhausted", 1)
    packet = fleet.resolve(packet, "resume", limits={"max_cost_usd": 1})
    assert (packet.output, packet.actions[0].result) == ("Done.", "Fine.")


def test_a_nested_call_ends_with_its_tool_and_is_paid_for(provider):
    rules = {"consult": {"effect": "read", "timeout_s": 0.5, "retries": 0}}
    script = Answer(calls=[Calls("consult", {"prompt": "x"})]), Answer("Hm", breaks="stall")
    packet = fleet_of(Plain([consult], rules=rules), provider, *script).run("Go.")
    assert packet.reason == "tool_exhausted" and packet.spend.retry_usd > 0
    assert provider.requests[-1].hung_up.wait(10)


def test_a_rule_cannot_be_escaped_in_a_nested_agent():
    async def consult(prompt: str) -> str:
        return await ask_nested(prompt, refund)

    harness = Plain([consult], rules={"consult": {"effect": "read"}, "refund": {"approval": True}})
    packet = scripted(harness, Call("consult", prompt="x"), Call("refund", usd=5)).run("Go.")
    assert packet.reason == "fatal_error" and "refund has the rule approval" in packet.detail


@pytest.mark.parametrize(("rules", "sent"), [({}, 0), ({"cost_usd": 0.01}, 1)])
def test_a_tool_may_call_a_provider_itself_only_at_a_price(provider, rules, sent):
    from openai import OpenAI

    def draft(text: str) -> str:
        with OpenAI(base_url=f"{provider.url}/v1", api_key="k", max_retries=0) as client:
            return str(len(list(client.responses.create(model="m", input=text, stream=True))))

    provider.play([Answer("Dear all")])
    harness = Plain([draft], rules={"draft": {"effect": "read", **rules}})
    packet = scripted(harness, Call("draft", text="x"), Say("Done.")).run("Go.")
    assert (packet.reason, len(provider.requests)) == (("fatal_error", "end_turn")[sent], sent)


@pytest.mark.parametrize(
    ("body", "reason"), [({"model": "m"}, "fatal_error"), ({"to": "+47"}, "end_turn")]
)
def test_aiohttp_reaches_a_path_that_models_share_only_for_another_service(provider, body, reason):
    async def send(text: str) -> int:
        async with aiohttp.ClientSession() as session:
            return (await session.post(f"{provider.url}/sms/messages", json=body)).status

    packet = scripted(Plain([send]), Call("send", text="x"), Say("Done.")).run("Go.")
    assert packet.reason == reason


# Tools


def test_the_agents_own_tools_are_offered_too():
    steps = Call("ask_user", question="Which?"), Say("Done.")
    fleet = scripted(Plain([find]), *steps, tools=[ask_user])
    run = fleet.start("Go.")
    run.answer("The first.")
    assert fleet.wait(run.id).actions[0].result == "The first."


def test_a_write_past_its_time_out_is_seen_to_be_still_running():
    def refund(usd: float) -> str:
        time.sleep(0.5)
        return "Refunded."

    harness = Plain([refund], rules={"refund": {"timeout_s": 0.05}})
    packet = scripted(harness, Call("refund", usd=5)).run("Go.")
    assert packet.reason == "effect_unknown" and "may still be running" in packet.detail


def test_a_misspelt_rule_stops_the_run_before_its_tool_could_go_unreviewed():
    packet = scripted(Plain([refund], rules={"refunds": {"approval": True}})).run("Go.")
    assert "The rules name refunds, but the tool is refund." in packet.detail


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Plain([], rules={"find": {"efect": "read"}}), "find.efect"),
        (lambda: Plain([], deps=Basket(None)), "pass a function"),
        (lambda: Agent("a", model=Scripted([]), harness=Plain([]), output=int), "output type"),
    ],
)
def test_a_wrong_declaration_names_its_cause(make, message):
    with pytest.raises(SetupError, match=message):
        make()


# Replays


def test_a_fork_replays_the_rounds_that_it_copied():
    found = []

    def find(order: int) -> str:
        found.append(order)
        return "Shipped."

    steps = Call("find", order=1), Call("find", order=2), Say("Done.")
    fleet = scripted(Plain([find], rules=READ), *steps)
    fork = fleet.client.run(fleet.run("Go.").run_id).fork(round=1)
    assert (fleet.wait(fork.id).output, found) == ("Done.", [1, 2, 2])


def change_arguments(harness):
    call = harness.call
    harness.call = lambda calls, it, names: call(
        calls, it.model_copy(update={"arguments": {"order": 8}}), names
    )


def answer_early(harness):
    async def converse(*_):
        return "Early."

    harness.converse = converse


def raise_early(harness):
    harness.edit = lambda messages: 1 / sum(isinstance(each, Turn) for each in messages)


@pytest.mark.parametrize(
    ("change", "now"),
    [
        (change_arguments, 'calls find({"order": 8})'),
        (answer_early, "gives its final answer"),
        (raise_early, "raises ZeroDivisionError"),
        (lambda harness: harness.functions.pop("find"), "asks the model"),
        (lambda harness: setattr(harness, "check", ask_a_guard), "asks the model for guard"),
    ],
)
def test_a_divergence_is_named_and_the_run_goes_on_once_the_code_is_back(monkeypatch, change, now):
    monkeypatch.setattr(loop, "STEP_TIMEOUT_S", 0.5)
    monkeypatch.setattr(loop, "CONFLICT_TIMEOUT_S", 0.05)
    harness = Plain([find, refund], rules=READ, flagged=["refund"])
    fleet = scripted(harness, Call("find", order=7), Call("refund", usd=5), Say("Done."))
    packet, before = fleet.run("Go."), vars(harness) | {"functions": dict(harness.functions)}
    change(harness)
    packet = fleet.resolve(packet, "approve")
    assert packet.limit_hit == "diverged" and f"the loop now {now}" in packet.detail
    assert [action.attempts for action in packet.actions] == [1, 0]

    monkeypatch.undo()
    harness.__dict__ = before
    packet = fleet.resolve(packet, "resume")
    assert (packet.output, [action.attempts for action in packet.actions]) == ("Done.", [1, 1])


def test_kept_loops_are_bounded_and_the_others_are_replayed():
    harness = Plain([])
    harness.kept_bytes = 150_000_000
    with scripted(harness, Call("ask_user", question="?"), Say("Done."), tools=[ask_user]) as fleet:
        runs = [fleet.start("Go.") for _ in range(10)]
        loops = fleet._worker.agents["shop"].loops
        until(lambda: len(loops) == 3, "the other loops to end")
        for run in reversed(runs):
            run.answer("Yes.")
            assert fleet.wait(run.id).output == "Done."
        assert harness.starts == 10 + 7
        fleet.start("Go.")
    assert not loops
