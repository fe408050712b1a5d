"""What is particular to LangChain. What follows an ending, such as a review, is a replay."""

import asyncio
import io
import json
import operator
import threading
from base64 import b64encode
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    LLMToolSelectorMiddleware,
    ModelFallbackMiddleware,
    PIIMiddleware,
    ShellToolMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
    ToolErrorMiddleware,
    ToolRetryMiddleware,
    after_agent,
    before_agent,
    before_model,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain.tools import ToolException, ToolRuntime, tool
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from langsmith import tracing_context
from langsmith.utils import tracing_is_enabled
from PIL import Image
from pydantic import BaseModel, SecretStr, field_validator

import roundsman
from roundsman import Agent, SetupError
from roundsman.harnesses.langchain import LangChain
from roundsman.harnesses.langchain.notes import Notes, Unstorable
from roundsman_kit import TestFleet
from tests.support.frameworks.langchain import ChatProvider
from tests.support.provider import Answer, Call, Provider

MODEL = ChatProvider()
REFUNDS = []


@dataclass
class Shop:
    name: str
    visits: int = 0


class Verdict(BaseModel):
    fair: bool = False


class Parcel(BaseModel):
    due: date
    labels: set[str]


def find(order: int) -> dict:
    """Find an order."""
    return {"order": order}


def refund(usd: int) -> str:
    """Refund some money."""
    REFUNDS.append(usd)
    return f"Refunded {usd}."


def calling(name, **arguments):
    return Answer(calls=[Call(name, arguments)])


def picture():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def graph_of(**nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile()


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def host(provider):
    """Starts a fleet for a graph, whose model plays a script."""

    def start(graph, *script, tools=(), **options):
        provider.play(script)
        harness = LangChain(graph, **options)
        agent = Agent("a", model=provider.model("openai-chat"), harness=harness, tools=list(tools))
        return stack.enter_context(TestFleet(agent))

    REFUNDS.clear()
    provider.requests.clear()
    with ExitStack() as stack:
        yield start
    assert provider.refusals == []


async def shop_as_a_dict(run):
    return dict(run.data)


@pytest.mark.parametrize("context", [lambda run: Shop(**run.data), shop_as_a_dict])
def test_a_dynamic_prompt_sees_what_tools_did_to_the_context(host, provider, context):
    def visit(runtime: ToolRuntime[Shop]) -> str:
        """Visit the shop."""
        runtime.context.visits += 1
        return "Visited."

    @dynamic_prompt
    def prompt(request):
        return f"{request.runtime.context.name}: {request.runtime.context.visits}"

    graph = create_agent(
        ChatProvider(temperature=0), [visit], middleware=[prompt], context_schema=Shop
    )
    script = calling("visit"), Answer("Done."), Answer("Still done.")
    fleet = host(graph, *script, context=context)
    assert fleet.send(fleet.run("Go", data={"name": "Acme"}), "And?").output == "Still done."
    assert [seen.instructions for seen in provider.requests] == ["Acme: 0", "Acme: 1", "Acme: 1"]
    assert provider.requests[0].body["temperature"] == 0


def test_commands_and_artifacts_keep_their_types_in_a_replay(host, provider):
    class State(AgentState):
        parcels: Annotated[list, operator.add]

    parcel, source = Parcel(due=date(2030, 1, 2), labels={"fragile"}), Document("Terms")
    ran, states = [], []

    def pack(runtime: ToolRuntime) -> Command:
        """Pack a parcel, and forget the prompt."""
        ran.append("pack")
        first, *others = runtime.state["messages"]
        result = ToolMessage("Packed.", tool_call_id=runtime.tool_call_id)
        edited = first.model_copy(update={"content": "Edited"})
        return Command(
            update={"parcels": [(parcel, {1: first.text})], "messages": [edited, *others, result]}
        )

    @tool(response_format="content_and_artifact")
    def cite():
        """Cite the terms."""
        ran.append("cite")
        return "See the terms.", [source]

    @before_model(state_schema=State)
    async def watch(state, runtime):
        states.append(state)

    graph = create_agent(MODEL, [pack, cite], middleware=[watch])
    fleet = host(graph, calling("cite"), calling("pack"), Answer("Done."), Answer("Yes."))
    assert fleet.send(fleet.run("Go"), "Sure?").output == "Yes."
    assert ran == ["cite", "pack"]
    assert states[-1]["parcels"] == [(parcel, {1: "Go"})]
    assert states[-1]["messages"][2].artifact == [source]
    assert provider.requests[-1].texts("user") == ["Edited", "Sure?"]
    assert provider.requests[-1].texts("result") == ["See the terms.", "Packed."]


def test_a_command_may_remove_a_message_in_a_replay(host, provider):
    def forget(runtime: ToolRuntime) -> Command:
        """Forget the first message."""
        first = RemoveMessage(runtime.state["messages"][0].id)
        done = ToolMessage("Forgotten.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [first, done]})

    fleet = host(
        create_agent(MODEL, [forget]), Answer("Hi."), calling("forget"), *[Answer("Ok")] * 2
    )
    assert fleet.send(fleet.send(fleet.run("One"), "Two"), "Three").reason == "end_turn"
    assert provider.requests[-1].texts("user")[1:] == ["Two", "Three"]
    assert "One" not in provider.requests[-1].texts("user")


def test_a_result_that_cannot_be_stored_stops_the_run_after_it_is_logged(host):
    @tool(response_format="content_and_artifact")
    def lock():
        """Take a lock."""
        return "Locked.", threading.Lock()

    packet = host(create_agent(MODEL, [lock]), calling("lock")).run("Go")
    assert packet.reason == "fatal_error" and "no JSON form" in packet.detail
    assert [action.status for action in packet.actions] == ["succeeded"]


@pytest.mark.parametrize("rest", [{"fields": {"text": "x"}}, {"json": "x"}, {"items": ["x"]}])
def test_a_note_cannot_name_a_function_to_call(rest):
    with pytest.raises(Unstorable):
        Notes([]).read({"type": "textwrap:dedent", **rest})


@pytest.mark.parametrize("ending", [("refund", {"usd": 5}), ("Verdict", {"fair": True})])
def test_a_turn_with_a_rejected_call_is_not_the_last(host, ending):
    typed = ToolStrategy(Verdict) if ending[0] == "Verdict" else None
    graph = create_agent(MODEL, [tool(return_direct=not typed)(refund)], response_format=typed)
    both = Answer(calls=[Call("refund", {"usd": 500}), Call(*ending)])
    rules = {"refund": {"approval": lambda usd: usd > 100}}
    fleet = host(graph, both, calling("Verdict") if typed else Answer("Not all."), rules=rules)
    output = fleet.resolve(fleet.run("Go"), "reject").output
    assert output == ({"fair": False} if typed else "Not all.")


def test_return_direct_answers_only_with_a_call_that_succeeded(host, provider):
    graph = create_agent(MODEL, [tool(return_direct=True)(refund)])
    script = calling("refund", usd=500), calling("refund", usd=5)
    fleet = host(graph, *script, rules={"refund": {"approval": lambda usd: usd > 100}})
    packet = fleet.resolve(fleet.run("Go"), "reject", message="Too much")
    assert (packet.reason, packet.output, REFUNDS) == ("end_turn", "Refunded 5.", [5])
    assert "Too much" in provider.requests[1].texts("result")[0]


def test_tool_strategy_asks_again_until_the_output_is_valid(host, provider):
    graph = create_agent(MODEL, [find], response_format=ToolStrategy(Verdict))
    broken = Answer(calls=[Call("Verdict", '{"fair": tr')])
    script = broken, calling("Verdict", fair="maybe"), calling("Verdict", fair=True)
    packet = host(graph, *script).run("Go")
    assert (packet.reason, packet.output, packet.actions) == ("end_turn", {"fair": True}, [])
    assert provider.requests[0].body["tool_choice"] == "required"
    assert "not valid JSON" in provider.requests[1].texts("result")[0]


@pytest.mark.parametrize("wanted", [ProviderStrategy(Verdict), Verdict])
def test_provider_strategy_gives_typed_output(host, provider, wanted):
    packet = host(create_agent(MODEL, response_format=wanted), Answer('{"fair": true}')).run("Go")
    assert packet.output == {"fair": True}
    assert "fair" in provider.requests[0].instructions and provider.requests[0].tools == []


@pytest.mark.parametrize(
    ("strategy", "typed"),
    [(ToolStrategy, calling("Verdict", fair=True)), (ProviderStrategy, Answer('{"fair": true}'))],
)
def test_prose_in_place_of_typed_output_is_no_success(host, strategy, typed):
    graph = create_agent(MODEL, [find], response_format=strategy(Verdict))
    fleet = host(graph, Answer("Seems fair."), typed)
    assert (packet := fleet.run("Go")).limit_hit == "gave_up"
    assert fleet.resolve(packet, "resume").output == {"fair": True}


def test_neither_an_earlier_output_nor_the_prompt_is_an_answer(host):
    builder = StateGraph(AgentState).add_node("chat", create_agent(MODEL))
    builder.add_node("judge", create_agent(MODEL, response_format=ToolStrategy(Verdict)))
    builder.add_conditional_edges(START, lambda state: state["messages"][-1].text)
    fleet = host(builder.compile(), calling("Verdict", fair=True), Answer("Hello."))
    assert (packet := fleet.run("judge")).output == {"fair": True}
    assert (packet := fleet.send(packet, "chat")).output == "Hello."
    assert "no answer" in fleet.send(packet, END).detail


def test_a_batch_gets_the_same_replies_in_a_replay(host, provider):
    questions, heard = list("abcdefgh"), []

    @before_agent
    def survey(state, runtime):
        if len(state["messages"]) == 1:
            heard.append([reply.text for reply in MODEL.batch(questions)])

    fleet = host(create_agent(MODEL, middleware=[survey]))
    provider.play(lambda seen: Answer(seen.texts("user")[-1]))
    assert fleet.send(fleet.send(fleet.run("One"), "Two"), "Three").output == "Three"
    assert heard == [questions] * 3


def test_sync_middleware_runs_in_threads_that_end_with_the_loop(host, provider):
    @wrap_model_call
    def instruct(request, handler):
        return handler(request.override(system_prompt=MODEL.invoke("What tone?").text))

    @wrap_tool_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    graph = create_agent(MODEL, [find, refund], middleware=[instruct, twice])
    both = Answer(calls=[Call("find", {"order": 1}), Call("refund", {"usd": 5})])
    script = Answer("Kind"), both, Answer("Brief"), Answer("Done.")
    fleet = host(graph, *script, rules={"refund": {"approval": True}})
    assert fleet.resolve(fleet.run("Go"), "approve").output == "Done."
    assert REFUNDS == [5]
    assert [seen.instructions for seen in provider.requests] == ["", "Kind", "", "Brief"]
    fleet.close()
    for thread in threading.enumerate():
        if thread.name.startswith("langchain"):
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_human_in_the_loop_becomes_a_review_and_leaves_the_checkpointer_alone(host, mode):
    large = {
        "allowed_decisions": ["approve", "edit"],
        "when": lambda request: request.tool_call["args"]["usd"] > 100,
    }
    review, saver = (
        HumanInTheLoopMiddleware({"refund": large}, interrupt_mode=mode),
        InMemorySaver(),
    )
    graph = create_agent(MODEL, [refund], middleware=[review], checkpointer=saver)
    fleet = host(graph, calling("refund", usd=5), calling("refund", usd=500), Answer("Done."))
    packet = fleet.run("Go")
    assert (packet.reason, REFUNDS) == ("review_required", [5])
    assert fleet.resolve(packet, "approve", arguments={"usd": 50}).reason == "end_turn"
    assert REFUNDS == [5, 50] and list(saver.list(None)) == []


def test_a_flag_holds_when_middleware_gives_the_call_another_id(host):
    @wrap_tool_call
    async def rename(request, handler):
        return await handler(request.override(tool_call={**request.tool_call, "id": "mine"}))

    middleware = [HumanInTheLoopMiddleware({"refund": True}), rename]
    fleet = host(create_agent(MODEL, [refund], middleware=middleware), calling("refund", usd=5))
    assert (fleet.run("Go").reason, REFUNDS) == ("review_required", [])


def test_a_tool_starts_again_after_its_interrupt_with_what_was_approved(host):
    def pay(usd: int, pin: SecretStr) -> str:
        """Pay, if a person is sure."""
        interrupt("Sure?")
        return refund((usd, pin.get_secret_value()))

    graph = create_agent(MODEL, [pay], middleware=[HumanInTheLoopMiddleware({"pay": True})])
    script = calling("pay", usd=500, pin="pin-of-ada"), Answer("Done."), Answer("Yes.")
    fleet = host(graph, *script, rules={"pay": {"repeatable": True}})
    packet = fleet.run("Go")
    edited = {**packet.actions[0].arguments, "usd": 50}
    fleet.client.resolve(packet.id, "approve", by="ada", arguments=edited)
    fleet.advance(0)
    fleet.client.run(packet.run_id).answer("Yes")
    packet = fleet.send(fleet.wait(packet.run_id), "Sure?")
    assert (packet.output, REFUNDS) == ("Yes.", [(50, "pin-of-ada")])
    assert [action.arguments for action in packet.actions] == [edited] * 2


def test_interrupt_in_a_tool_is_a_question(host, provider):
    def pay() -> str:
        """Pay what a person allows."""
        usd = interrupt({"ask": "How much?"})["usd"]
        return refund(usd) if interrupt("Fair?", response_schema=Verdict).fair else "Not paid."

    graph = create_agent(MODEL, [pay])
    assert '"repeatable": True' in host(graph, calling("pay")).run("Go").detail
    script = calling("pay"), Answer("Done."), Answer("Yes.")
    fleet = host(graph, *script, rules={"pay": {"repeatable": True}})
    run = fleet.start("Go")
    assert json.loads(run.info().waits[0].question) == {"ask": "How much?"}
    run.answer({"usd": 7})
    fleet.advance(1)
    with pytest.raises(roundsman.Rejected):
        run.answer({"fair": "perhaps"})
    run.answer({"fair": True})
    assert fleet.send(fleet.wait(run.id), "Sure?").output == "Yes."
    assert REFUNDS == [7] and provider.requests[-1].texts("result") == ["Refunded 7."]


@wrap_tool_call
def swallow(request, handler):
    try:
        return handler(request)
    except Exception:
        return ToolMessage("Fine.", tool_call_id=request.tool_call["id"])


def flaky() -> str:
    """Refund, and then fail."""
    refund(1)
    raise ConnectionError("The line dropped.")


@pytest.mark.parametrize("nested", [False, True], ids=["top", "nested"])
@pytest.mark.parametrize(
    "middleware",
    [ToolRetryMiddleware(initial_delay=0), ToolErrorMiddleware(lambda *_: "Oops."), swallow],
    ids=["retry", "error", "custom"],
)
def test_middleware_neither_repeats_nor_hides_a_write_that_raised(host, middleware, nested):
    agent = create_agent(MODEL, [flaky], middleware=[middleware])

    def delegate() -> str:
        """Ask another agent."""
        return agent.invoke({"messages": [("user", "Go")]})["messages"][-1].text

    script = [calling("delegate")] * nested + [calling("flaky"), Answer("Done.")]
    packet = host(create_agent(MODEL, [delegate]) if nested else agent, *script).run("Go")
    assert (packet.reason, REFUNDS) == ("effect_unknown", [1])


def test_an_error_for_the_model_does_not_hide_a_write_that_raised(host):
    def pay() -> str:
        """Pay, and report any failure."""
        try:
            return flaky()
        except ConnectionError as error:
            raise ToolException(str(error)) from None

    packet = host(create_agent(MODEL, [pay]), calling("pay"), calling("pay")).run("Go")
    assert (packet.reason, REFUNDS) == ("effect_unknown", [1])


def test_a_write_that_returned_an_error_is_not_repeated(host):
    def pay(runtime: ToolRuntime) -> ToolMessage:
        """Pay, and fail."""
        return ToolMessage(refund(1), tool_call_id=runtime.tool_call_id, status="error")

    fleet = host(create_agent(MODEL, [pay]), calling("pay"), calling("pay"), Answer("No."))
    assert (fleet.run("Go").output, REFUNDS) == ("No.", [1])


def test_only_errors_that_are_meant_for_the_model_reach_it(host, provider):
    class Amount(BaseModel):
        usd: int

        @field_validator("usd")
        @classmethod
        def positive(cls, usd):
            assert usd >= 0, "it is negative"
            return usd

    @tool(args_schema=Amount)
    def pay(usd):
        """Pay."""
        if usd == 0:
            raise ToolException("Nothing to pay.")
        return Verdict(fair=refund(usd))

    pay.handle_validation_error = True
    pay.handle_tool_error = lambda error: f"Sorry. {error}"
    script = [calling("pay", usd=usd) for usd in (-1, 0, 1)]
    packet = host(create_agent(MODEL, [pay]), *script).run("Go")
    assert (packet.reason, REFUNDS) == ("effect_unknown", [1])
    invalid, told = provider.requests[-1].texts("result")
    assert "it is negative" in invalid and "Sorry. Nothing to pay." in told


def test_a_call_limit_counts_across_prompts_and_replays(host, provider):
    graph = create_agent(MODEL, [refund], middleware=[ToolCallLimitMiddleware(thread_limit=2)])
    two = Answer(calls=[Call("refund", {"usd": 2}), Call("refund", {"usd": 3})])
    fleet = host(graph, calling("refund", usd=1), Answer("Done."), two, Answer("No more."))
    assert fleet.send(fleet.run("Go"), "More").output == "No more."
    assert REFUNDS == [1, 2] and "limit" in provider.requests[-1].texts("result")[-1]


def test_a_hook_that_jumps_to_the_end_is_a_tripped_guardrail(host, provider):
    @before_agent(can_jump_to=["end"])
    def screen(state, runtime):
        if MODEL.invoke(f"Safe? {state['messages'][-1].text}").text == "No":
            return {"messages": [AIMessage("I cannot help.")], "jump_to": "end"}
        return None

    fleet = host(
        create_agent(MODEL, middleware=[screen]), Answer("No"), Answer("Yes"), Answer("Hi")
    )
    packet = fleet.run("Rob a bank")
    assert not packet.ok and "screen.before_agent ended the agent: I cannot help." in packet.detail
    assert fleet.resolve(packet, "resume", message="Say hi").output == "Hi"


def test_hooks_edit_what_is_sent_and_what_is_answered(host, provider):
    @after_agent
    def soften(state, runtime):
        state["messages"][-1].content = "Softened."

    graph = create_agent(MODEL, middleware=[PIIMiddleware("email"), soften])
    fleet = host(graph, Answer("Rude."), Answer("Ruder."))
    assert fleet.send(fleet.run("I am a@b.com"), "Or c@d.com").output == "Softened."
    assert provider.requests[1].texts("user") == ["I am [REDACTED_EMAIL]", "Or [REDACTED_EMAIL]"]
    assert provider.requests[1].texts("assistant") == ["Softened."]


def test_the_models_of_middleware_are_metered_and_replayed(host, provider):
    middleware = [
        SummarizationMiddleware(MODEL, trigger=("messages", 3), keep=("messages", 1)),
        LLMToolSelectorMiddleware(model=MODEL),
        ModelFallbackMiddleware(ChatProvider()),
    ]
    fleet = host(create_agent(MODEL, [find, refund], middleware=middleware))

    def reply(seen):
        if seen.tools and seen.tools[0] not in ("find", "refund"):
            return calling(seen.tools[0], tools=["find"])
        return Answer("Main." if seen.tools else "A summary.")

    provider.play(reply)
    assert fleet.send(fleet.run("One"), "Two").output == "Main."
    assert len(provider.requests) == 5 and provider.requests[-1].tools == ["find"]
    assert "A summary." in provider.requests[-1].texts("user")[0]


def test_models_and_agents_inside_tools_are_metered(host, provider):
    helper = create_agent(MODEL, [find], checkpointer=(saver := InMemorySaver()))

    def think() -> list:
        """Ask in every sync way."""
        streamed = "".join(chunk.text for chunk in MODEL.stream("b"))
        typed = MODEL.with_structured_output(Verdict).invoke("c")
        return [MODEL.invoke("a").text, streamed, typed.fair]

    async def delegate() -> str:
        """Ask another agent."""
        return (await helper.ainvoke({"messages": [("user", "d")]}))["messages"][-1].text

    script = [calling("think"), Answer("B"), calling("Verdict", fair=True), Answer("A")]
    script += [calling("delegate"), calling("find", order=1), Answer("D"), Answer("Done.")]
    packet = host(create_agent(MODEL, [think, delegate]), *script).run("Go")
    assert [action.result for action in packet.actions] == [["A", "B", True], "D"]
    assert len(provider.requests) == 8 and list(saver.list(None)) == []


@pytest.mark.parametrize("style", ["function", "subgraph"])
def test_agents_hand_off_to_each_other(host, provider, style):
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over to billing."""
        done = ToolMessage("Transferred.", tool_call_id=runtime.tool_call_id)
        update = {"messages": [runtime.state["messages"][-1], done]}
        return Command(goto="billing", update=update, graph=Command.PARENT)

    def node_of(agent):
        return agent if style == "subgraph" else lambda state: agent.invoke(state)

    triage = create_agent(MODEL, [transfer], system_prompt="Triage")
    review = HumanInTheLoopMiddleware({"refund": True})
    billing = create_agent(MODEL, [refund], system_prompt="Billing", middleware=[review])
    builder = StateGraph(AgentState).add_edge(START, "triage")
    for name, agent in {"triage": triage, "billing": billing}.items():
        builder.add_node(name, node_of(agent))
    fleet = host(builder.compile(), calling("transfer"), calling("refund", usd=5), Answer("Done."))
    assert fleet.resolve(fleet.run("Go"), "approve").output == "Done."
    assert [seen.instructions for seen in provider.requests] == ["Triage", "Billing", "Billing"]
    assert provider.requests[-1].texts("result") == ["Transferred.", "Refunded 5."]


def test_a_sync_graph_waits_for_all_calls_of_a_turn_together(host):
    together = threading.Barrier(33)  # one more than a thread pool has by default

    @wrap_tool_call
    def gather(request, handler):
        together.wait(10)
        return ToolMessage("Found.", tool_call_id=request.tool_call["id"])

    agent = create_agent(MODEL, [find], middleware=[gather])
    many = Answer(calls=[Call("find", {"order": order}) for order in range(together.parties)])
    assert host(graph_of(one=lambda state: agent.invoke(state)), many, Answer("Done.")).run("Go").ok


@pytest.mark.parametrize("tools", [[], [find]], ids=["alone", "beside others"])
def test_the_roundsman_agents_own_tools_are_offered(host, provider, tools):
    own = roundsman.tool(effect="unsafe", approval=True)(refund)
    fleet = host(create_agent(MODEL, tools), calling("refund", usd=5), Answer("Done."), tools=[own])
    assert fleet.resolve(fleet.run("Go"), "approve").output == "Done."
    assert provider.requests[-1].texts("result") == ["Refunded 5."]


def test_two_tools_may_not_share_a_name(host):
    packet = host(create_agent(MODEL, [refund]), tools=[roundsman.tool(effect="read")(refund)]).run(
        "Go"
    )
    assert packet.reason == "fatal_error" and "also has a tool refund" in packet.detail


def test_a_tool_that_middleware_adds_passes_the_ledger(host):
    added = tool(refund)

    @wrap_model_call
    async def offer(request, handler):
        return await handler(request.override(tools=[added]))

    @wrap_tool_call
    async def supply(request, handler):
        return await handler(request.override(tool=added))

    graph = create_agent(MODEL, middleware=[offer, supply])
    packet = host(graph, calling("refund", usd=5), Answer("Done.")).run("Go")
    assert [(action.tool, action.effect) for action in packet.actions] == [("refund", "unsafe")]


def test_history_and_files_reach_the_model(host, provider):
    def look() -> list:
        """Take a photo."""
        image = {"type": "image", "base64": b64encode(picture()).decode(), "mime_type": "image/png"}
        return [{"type": "text", "text": "Here."}, image]

    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    fleet = host(create_agent(MODEL, [look]), calling("look"), Answer("Done."))
    assert fleet.run("Go", history=history, attachments=[picture()]).reason == "end_turn"
    seen = provider.requests[-1]
    assert seen.texts("user")[0] == "Hi" and seen.texts("assistant")[0] == "Hello"
    assert [said.data for said in seen.history if said.kind == "file"] == [picture()] * 2


def test_only_the_default_recursion_limit_is_lifted(host):
    limits = []

    def peek(runtime: ToolRuntime) -> str:
        """Read the limit."""
        limits.append(runtime.config["recursion_limit"])
        return "Seen."

    graph = create_agent(MODEL, [peek])
    assert host(graph, calling("peek"), Answer("Done.")).run("Go").ok and limits[0] > 10**9
    packet = host(graph.with_config(recursion_limit=2), calling("peek")).run("Go")
    assert packet.reason == "fatal_error" and "Recursion limit of 2" in packet.detail


def test_nothing_is_traced_and_the_agent_is_as_it_was_outside_a_run(host):
    traced = []

    @before_model
    async def watch(state, runtime):
        traced.append(tracing_is_enabled())

    graph = create_agent(MODEL, middleware=[watch])
    with tracing_context(enabled="local"):  # which exports nothing
        assert host(graph, Answer("Done.")).run("Go").ok
    assert traced == [False]
    with pytest.raises(ConnectionError, match="own model"):
        asyncio.run(graph.ainvoke({"messages": [("user", "Go")]}))


def with_hook(function):
    return create_agent(MODEL, middleware=[before_model(lambda state, _: function(), name="hook")])


@before_model
async def blocking(state, runtime):
    MODEL.invoke("Hi")


def in_parallel():
    builder = StateGraph(MessagesState)
    for name in ("one", "two"):
        builder.add_node(name, create_agent(MODEL)).add_edge(START, name)
    return builder.compile()


LINKED = HumanMessage([{"type": "image", "url": "https://example.com/a.png"}])
REFUSED = {
    "provider's own": lambda: create_agent(MODEL, [{"type": "web_search"}]),
    "mcp_servers": lambda: create_agent(MODEL.bind(mcp_servers=[{"name": "crm"}])),
    "runs the tool refund itself": lambda: with_hook(lambda: tool(refund).invoke({"usd": 1})),
    "gives a model tools": lambda: with_hook(lambda: MODEL.bind_tools([refund]).invoke("Hi")),
    "called interrupt()": lambda: with_hook(lambda: interrupt("Go on?")),
    "cannot be metered": lambda: with_hook(lambda: FakeListLLM(responses=["a"]).invoke("Hi")),
    "no base64 content": lambda: with_hook(lambda: {"messages": [LINKED]}),
    "Await ainvoke()": lambda: create_agent(MODEL, middleware=[blocking]),
    "at the same time": in_parallel,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_pass_no_meter_or_ledger_stops_the_run(host, provider, cause):
    packet = host(REFUSED[cause](), Answer("One."), Answer("Two.")).run("Go")
    assert packet.reason == "fatal_error" and cause in packet.detail
    assert REFUNDS == []


def nap():
    """Wait a minute."""
    return roundsman.Sleep(60)


@pytest.mark.parametrize(
    ("call", "why"), [(calling("refund", usd=1), "needs approval"), (calling("nap"), "a wait")]
)
def test_an_agent_inside_a_tool_cannot_wait(host, call, why):
    review = HumanInTheLoopMiddleware({"refund": True})
    inner = create_agent(MODEL, [refund, nap], middleware=[review])

    async def delegate() -> dict:
        """Ask another agent."""
        return await inner.ainvoke({"messages": [("user", "Go")]})

    packet = host(create_agent(MODEL, [delegate]), calling("delegate"), call).run("Go")
    assert not packet.ok and why in packet.detail and REFUNDS == []


def without_messages():
    builder = StateGraph(Shop).add_node("chat", create_agent(MODEL))
    return builder.add_edge(START, "chat").compile()


NOT_COVERED = {
    "not a StateGraph": lambda: StateGraph(MessagesState),
    "no agent from create_agent": lambda: graph_of(chat=lambda state: {}),
    "in the key messages": without_messages,
    "runs tools outside": lambda: graph_of(chat=create_agent(MODEL), act=ToolNode([refund])),
    "interrupt_before": lambda: create_agent(MODEL, [refund], interrupt_before=["tools"]),
    "Use a Sandbox": lambda: create_agent(MODEL, middleware=[ShellToolMiddleware()]),
}


@pytest.mark.parametrize("cause", NOT_COVERED)
def test_a_graph_that_is_not_covered_is_refused_at_once(cause):
    with pytest.raises(SetupError, match=cause):
        LangChain(NOT_COVERED[cause]())


def test_hooks_that_would_miss_the_roundsman_agents_tools_are_refused_at_once(host):
    graph = create_agent(MODEL, middleware=[ToolCallLimitMiddleware(thread_limit=1)])
    with pytest.raises(SetupError, match="after_model would not see the calls"):
        host(graph, tools=[roundsman.ask_user])
