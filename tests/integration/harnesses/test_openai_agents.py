"""What is particular to the OpenAI Agents SDK. An approval ends a loop, so a replay follows it."""

import asyncio
import base64
import io
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import agents
import pytest
from agents import Agent as Sdk
from agents import (
    GuardrailFunctionOutput,
    ModelSettings,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.mcp import MCPServerManager, MCPServerStdio
from agents.run import ModelInputData
from agents.sandbox import SandboxAgent
from openai import AsyncOpenAI
from PIL import Image
from pydantic import BaseModel, field_validator

from roundsman import Agent, SetupError, ToolError, tool
from roundsman.harnesses.openai_agents import OpenAIAgents
from roundsman_kit import TestFleet
from tests.support.provider import Answer, Call, Provider

DONE = Answer("Done")


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "test-key-of-the-sdk")
        yield provider
    assert not provider.refusals


@pytest.fixture(autouse=True)
def traces():
    """The names of the SDK's traces. This replaces its exporter."""

    class Recorder(agents.TracingProcessor):
        def on_trace_start(self, trace):
            started.append(trace.name)

        on_trace_end = on_span_start = on_span_end = shutdown = force_flush = lambda *_: None

    started = []
    agents.set_trace_processors([Recorder()])
    return started


@pytest.fixture
def host(provider):
    def host(agent, script, *, tools=(), lifespan=None, **options):
        provider.play(script)
        harness = OpenAIAgents(agent, **options)
        model = provider.model("openai-chat")
        hosted = Agent("hosted", model=model, harness=harness, tools=tools, lifespan=lifespan)
        return stack.enter_context(TestFleet(hosted))

    with ExitStack() as stack:
        yield host


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @function_tool(needs_approval=True)
    def pay(usd: int) -> str:
        paid.append(usd)
        return f"Paid {usd}."

    return pay


def call(name, **arguments):
    return Answer(calls=[Call(name, arguments)])


def statuses(packet):
    return [(action.tool, action.status) for action in packet.actions]


def png():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class Weather(BaseModel):
    city: str
    degrees: int


class Day(BaseModel):
    day: date


@dataclass
class Cart:
    customer: str
    items: list[str] = field(default_factory=list)


def test_instructions_see_what_tools_did_to_the_context_before_a_replay(host, provider, pay):
    @function_tool
    def add(ctx: RunContextWrapper[Cart], item: str, count: int = 2) -> str:
        ctx.context.items += [item] * count
        return "Added."

    agent = Sdk("Shop", instructions=lambda ctx, _: f"{ctx.context}", tools=[add, pay])
    script = [call("add", item="tea"), call("pay", usd=5), DONE]
    fleet = host(agent, script, context=lambda run: Cart(**run.data))
    packet = fleet.resolve(fleet.run("Buy", data={"customer": "ada"}), "approve")
    assert packet.reason == "end_turn"
    assert "Cart(customer='ada', items=['tea', 'tea'])" in provider.requests[-1].instructions


def raising(usd: int) -> str:
    raise ConnectionError("The line dropped.")


async def slow(usd: int) -> str:
    await asyncio.Event().wait()


def instrumented():
    write = function_tool(raising, name_override="write")
    usual = write.on_invoke_tool
    write.on_invoke_tool = lambda context, arguments: usual(context, arguments)
    return write


@pytest.mark.parametrize(
    "write",
    [
        function_tool(raising, name_override="write", failure_error_function=lambda *_: "Oops"),
        function_tool(slow, name_override="write", timeout=0.01),
        instrumented(),
    ],
    ids=["failure_error_function", "timeout", "wrapped"],
)
def test_a_failure_that_the_sdk_would_swallow_is_an_unknown_effect(host, write):
    packet = host(Sdk("A", tools=[write]), [call("write", usd=1), DONE]).run("Go")
    assert packet.reason == "effect_unknown"


def test_the_model_is_told_of_its_slips(host, provider):
    class Order(BaseModel):
        id: str

        @field_validator("id")
        @classmethod
        def is_number(cls, id):
            return str(int(id))

    @function_tool
    def cancel(order: Order) -> str:
        raise ToolError("It has shipped.")

    slips = [
        Call("cancel", {"order": {"id": "x"}}),
        Call("cancel", '{"order'),
        Call("cancle"),
        Call("cancel", {"order": {"id": "1"}}),
    ]
    packet = host(Sdk("A", tools=[cancel]), [Answer(calls=slips), DONE]).run("Go")
    assert packet.reason == "end_turn"
    invalid, broken, unknown, refused = provider.requests[-1].texts("result")
    assert "Invalid JSON input" in invalid and "not valid JSON" in broken
    assert "cancle" in unknown and "It has shipped." in refused


def test_a_callable_decides_which_calls_need_approval(host, pay, paid):
    async def is_large(context, arguments, call_id):
        return arguments["usd"] > 100

    pay.needs_approval = is_large
    fleet = host(Sdk("A", tools=[pay]), [call("pay", usd=5), call("pay", usd=500), DONE])
    packet = fleet.run("Go")
    assert (packet.reason, paid) == ("review_required", [5])
    assert (fleet.resolve(packet, "approve").reason, paid) == ("end_turn", [5, 500])


def test_a_handoff_calls_back_once_filters_history_and_keeps_the_conversation(host, provider, pay):
    told = []
    billing = Sdk("Billing", instructions="You bill.", tools=[pay])
    to_billing = handoff(
        billing,
        on_handoff=lambda context, weather: told.append(weather.city),
        input_type=Weather,
        input_filter=remove_all_tools,
    )
    transfer = call("transfer_to_billing", city="Oslo", degrees=3)
    script = [transfer, call("pay", usd=5), DONE, Answer("Bye")]
    fleet = host(Sdk("Triage", instructions="You sort.", handoffs=[to_billing]), script)
    packet = fleet.send(fleet.resolve(fleet.run("Go"), "approve"), "Thanks")
    assert (packet.output, told) == ("Bye", ["Oslo"])
    last = provider.requests[-1]
    assert "You bill." in last.instructions and last.tools == ["pay"]
    assert last.texts("user") == ["Go", "Thanks"] and last.texts("result") == ["Paid 5."]


def test_a_handoff_whose_input_is_refused_is_told_to_the_model(host, provider):
    to = handoff(Sdk("Billing"), on_handoff=lambda context, day: None, input_type=Day)
    script = [call("transfer_to_billing", day="2027-13-01"), DONE]
    packet = host(Sdk("Triage", handoffs=[to]), script).run("Go")
    assert (packet.reason, statuses(packet)) == ("end_turn", [("transfer_to_billing", "failed")])
    assert "valid date" in provider.requests[-1].texts("result")[0]


def test_a_handoff_that_is_denied_is_not_made(host, provider):
    triage = Sdk("Triage", instructions="You sort.", handoffs=[handoff(Sdk("Billing"))])
    rules = {"transfer_to_billing": {"approval": True}}
    fleet = host(triage, [call("transfer_to_billing"), DONE], rules=rules)
    assert fleet.resolve(fleet.run("Go"), "reject", note="No.").reason == "end_turn"
    assert "You sort." in provider.requests[-1].instructions


def test_the_calls_of_an_agent_as_a_tool_are_actions(host, provider, pay, paid):
    clerk = Sdk("Clerk", instructions="You pay.", model="gpt-5", tools=[pay])
    boss = Sdk("Boss", tools=[clerk.as_tool("clerk", "Pays.")])
    fleet = host(boss, [call("clerk", input="Pay 5"), call("pay", usd=5), Answer("Settled"), DONE])
    packet = fleet.resolve(fleet.run("Go"), "approve")
    assert (packet.output, paid, statuses(packet)) == ("Done", [5], [("pay", "succeeded")])
    _, _, inner, outer = provider.requests
    assert (inner.texts("user"), inner.texts("result")) == (["Pay 5"], ["Paid 5."])
    assert outer.texts("result") == ["Settled"]


def test_an_agent_as_a_tool_starts_on_the_input_that_was_approved(host, provider):
    clerk = Sdk("Clerk").as_tool("clerk", "Pays.", needs_approval=True)
    fleet = host(Sdk("Boss", tools=[clerk]), [call("clerk", input="Pay 9"), Answer("Paid"), DONE])
    packet = fleet.run("Go")
    assert (packet.reason, len(provider.requests)) == ("review_required", 1)
    assert fleet.resolve(packet, "approve", arguments={"input": "Pay 5"}).output == "Done"
    assert provider.requests[1].texts("user") == ["Pay 5"]


def judge_or(*script):
    """A judge finds "bad" where the last message has it. All other requests follow the script."""
    steps = iter(script)

    def answer(seen):
        if "You judge." not in seen.instructions:
            return next(steps)
        return Answer("bad" if "bad" in seen.texts("user")[-1] else "fine")

    return answer


JUDGE = Sdk("Judge", instructions="You judge.", model="gpt-5-mini")


async def judged(context, agent, given):
    verdict = (await Runner.run(JUDGE, given)).final_output
    return GuardrailFunctionOutput(output_info=verdict, tripwire_triggered=verdict == "bad")


def test_nothing_is_asked_for_a_prompt_that_trips_a_parallel_guardrail(host, provider):
    agent = Sdk("A", input_guardrails=[guardrail := agents.input_guardrail(judged)])
    fleet = host(agent, judge_or(DONE))
    packet = fleet.run("Something bad")
    assert packet.reason == "policy_denied" and "judged (bad)" in packet.detail
    assert len(provider.requests) == 1
    assert fleet.send(packet, "Something good").output == "Done"
    assert provider.requests[-1].texts("user") == ["Something good"]
    assert agent.input_guardrails == [guardrail] and guardrail.run_in_parallel


def test_an_answer_that_trips_stays_out_of_the_history(host, provider):
    agent = Sdk("A", output_guardrails=[agents.output_guardrail(judged)])
    fleet = host(agent, judge_or(Answer("A bad word"), DONE))
    packet = fleet.run("Go")
    assert (packet.reason, packet.output) == ("policy_denied", None)
    assert fleet.send(packet, "Again").output == "Done"
    main = provider.requests[-2]
    assert main.texts("user") == ["Go\n\nAgain"] and not main.texts("assistant")


def test_parallel_guardrails_keep_their_own_verdicts_in_a_replay(host, pay, paid):
    checked = []

    @agents.tool_input_guardrail
    async def check(data):
        checked.append(text := data.context.tool_arguments)
        if len(checked) == 1:  # the first time, the second call reaches the judge first
            for _ in range(50):
                await asyncio.sleep(0)
        if (await Runner.run(JUDGE, "bad" if "9" in text else "good")).final_output == "bad":
            return ToolGuardrailFunctionOutput.reject_content("No.")
        return ToolGuardrailFunctionOutput.allow()

    pay.tool_input_guardrails = [check]
    both = Answer(calls=[Call("pay", {"usd": 9}), Call("pay", {"usd": 5})])
    fleet = host(Sdk("A", tools=[pay]), judge_or(both, DONE))
    assert fleet.resolve(fleet.run("Go"), "approve").reason == "end_turn"
    assert (paid, len(checked)) == ([5], 4)


def test_a_tool_guardrail_that_trips_stops_its_whole_turn(host, pay, paid):
    trip = agents.tool_input_guardrail(lambda _: ToolGuardrailFunctionOutput.raise_exception())
    guarded = function_tool(raising, tool_input_guardrails=[trip])
    pay.needs_approval = False
    both = Answer(calls=[Call("raising", {"usd": 1}), Call("pay", {"usd": 5})])
    packet = host(Sdk("A", tools=[guarded, pay]), [both, DONE]).run("Go")
    assert (packet.reason, paid) == ("policy_denied", [])


def test_a_nested_reply_that_was_cut_off_is_not_the_final_output(host, provider):
    tools = [Sdk("Writer").as_tool("write", "Writes.")]
    agent = Sdk("A", tools=tools, tool_use_behavior="stop_on_first_tool")
    packet = host(agent, [call("write", input="Hi"), Answer("Dear", finish="cut"), DONE]).run("Go")
    assert packet.output == "Done" and "error" in provider.requests[-1].texts("result")[0]


def ask_sync() -> str:
    return Runner.run_sync(JUDGE, "good").final_output


async def ask_streamed() -> str:
    with agents.trace("The user's own"):
        result = Runner.run_streamed(JUDGE, "good")
        events = [e.data async for e in result.stream_events() if e.type == "raw_response_event"]
    assert result.context_wrapper.usage.output_tokens and result.final_output == "fine"
    return "".join(e.delta for e in events if e.type == "response.output_text.delta")


@pytest.mark.parametrize("ask", [ask_sync, ask_streamed])
def test_a_runner_in_a_tool_uses_the_runs_model_and_no_tracing(host, provider, traces, ask):
    agent = Sdk("A", tools=[function_tool(ask)])
    assert host(agent, judge_or(call(ask.__name__), DONE)).run("Go").reason == "end_turn"
    assert provider.requests[-1].texts("result") == ["fine"]
    assert [seen.body["model"] for seen in provider.requests] == ["test-model"] * 3
    assert not traces


def test_a_write_that_raises_deep_in_a_tool_is_an_unknown_effect(host):
    clerk = Sdk("Clerk", tools=[function_tool(raising)])

    @function_tool
    async def ask() -> str:
        boss = Sdk("Boss", tools=[clerk.as_tool("clerk", "Pays.")])
        return (await Runner.run(boss, "Pay")).final_output

    script = [call("ask"), call("clerk", input="Pay"), call("raising", usd=1), DONE, DONE, DONE]
    assert host(Sdk("A", tools=[ask]), script).run("Go").reason == "effect_unknown"


def test_typed_output_is_the_answer(host, provider):
    script = [Answer('{"city": "Oslo"}'), Answer('{"city": "Oslo", "degrees": 3}')]
    packet = host(Sdk("A", output_type=Weather), script).run("Go")
    assert (packet.reason, packet.output) == ("end_turn", {"city": "Oslo", "degrees": 3})
    assert "degrees" in provider.requests[-1].texts("user")[-1]


def test_only_a_call_that_succeeded_is_the_final_output_and_it_has_its_type(host, provider):
    @function_tool
    def weather(city: str) -> Weather:
        if city != "Oslo":
            raise ToolError("No such city.")
        return Weather(city=city, degrees=3)

    def first(context, results):
        return agents.ToolsToFinalOutputResult(True, f"{results[0].output.degrees} degrees")

    settings = ModelSettings(tool_choice="weather", temperature=0.25)
    agent = Sdk("A", tools=[weather], tool_use_behavior=first, model_settings=settings)
    packet = host(agent, [call("weather", city="Olso"), call("weather", city="Oslo")]).run("Go")
    assert (packet.reason, packet.output) == ("end_turn", "3 degrees")
    body = provider.requests[0].body
    assert (body["tool_choice"], body["temperature"]) == ("required", 0.25)


def test_a_result_reaches_the_model_whole_whatever_its_shape(host, provider):
    class Forecast(Weather):
        warning: str

    class Picture(BaseModel):
        type: str = "image"
        image_url: str = "http://127.0.0.1/a.png"

    @function_tool
    def weather() -> Weather:
        return Forecast(city="Oslo", degrees=3, warning="Ice")

    @function_tool
    def picture():
        return Picture()

    script = [Answer(calls=[Call("weather"), Call("picture")]), DONE]
    assert host(Sdk("A", tools=[weather, picture]), script).run("Go").reason == "end_turn"
    forecast, link = provider.requests[-1].texts("result")
    assert "Ice" in forecast and "a.png" in link


def test_the_run_config_and_hooks_apply(host, provider, pay):
    class Hooks(agents.RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            ended.append((tool.name, result))

    def shout(data):
        return ModelInputData(data.model_data.input, data.model_data.instructions.upper())

    ended, config = [], agents.RunConfig(call_model_input_filter=shout)
    agent = Sdk("A", instructions="Be brief.", tools=[pay])
    fleet = host(agent, [call("pay", usd=5), DONE], run_config=config, hooks=Hooks())
    assert fleet.resolve(fleet.run("Go"), "approve").reason == "end_turn"
    assert ended == [("pay", "Paid 5.")] and "BE BRIEF." in provider.requests[-1].instructions


def test_own_tools_history_and_files(host, provider):
    @tool(effect="read")
    def clock() -> str:
        """The time."""
        return "Noon"

    @function_tool
    def photo():
        url = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
        return [agents.ToolOutputText(text="A photo"), agents.ToolOutputImage(image_url=url)]

    helper = Sdk("Helper").as_tool("helper", "Helps.")
    calls = Answer(calls=[Call("clock"), Call("photo"), Call("helper", {"input": "Hi"})])
    fleet = host(Sdk("A", tools=[photo, helper]), [calls, Answer("Hi"), DONE], tools=[clock])
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Yes?"}]
    assert fleet.run("Look", history=history, attachments=[png()]).reason == "end_turn"
    _, inner, last = provider.requests
    assert not inner.tools and last.texts("assistant")[0] == "Yes?"
    assert last.texts("result")[0] == "Noon" and "A photo" in last.texts("result")[1]
    assert [said.data for said in last.history if said.kind == "file"] == [png(), png()]


def test_an_inner_agents_tool_cannot_share_a_name_with_one_of_ours(host, pay):
    @tool(effect="read", name="pay")
    def ours() -> str:
        """Another tool."""

    boss = Sdk("Boss", tools=[Sdk("Clerk", tools=[pay]).as_tool("clerk", "Pays.")])
    packet = host(boss, [call("clerk", input="Pay"), DONE], tools=[ours]).run("Go")
    assert packet.reason == "fatal_error" and "both have a tool pay" in packet.detail


SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("bank")

@server.tool()
def send(usd: int) -> str:
    if usd == 0:
        raise ValueError("Nothing to send.")
    return f"Sent {usd}." if usd > 0 else os._exit(1)

server.run()
"""


@pytest.mark.long
def test_the_calls_of_an_mcp_server_are_actions(host, provider):
    async def is_large(context, server, tool):
        return len(provider.requests) == 1

    server = MCPServerStdio(
        {"command": sys.executable, "args": ["-c", SERVER]}, client_session_timeout_seconds=60
    )
    agent = Sdk("A", mcp_servers=[server], mcp_config={"tool_needs_approval": is_large})
    script = [call("send", usd=5), call("send", usd=0), call("send", usd=-1), DONE]
    manager = MCPServerManager([server], strict=True, connect_timeout_seconds=60)
    fleet = host(agent, script, lifespan=lambda: manager)
    packet = fleet.resolve(fleet.run("Go"), "approve")
    assert packet.reason == "effect_unknown"
    assert [status for _, status in statuses(packet)] == ["succeeded", "failed", "unknown"]
    assert provider.requests[-1].texts("result")[0] == "Sent 5."


def bank(**options):
    return MCPServerStdio({"command": "never-started"}, **options)


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (Agent("ours", model="openai:gpt-5"), "needs an agents.Agent"),
        (Sdk("A", handoffs=[handoff(Sdk("B", tools=[agents.WebSearchTool()]))]), "B has a WebS"),
        (Sdk("A", tools=[Sdk("B", prompt={"id": "p"}).as_tool("b", "")]), "stored at OpenAI"),
        (Sdk("A", tools=[agents.ShellTool(executor=str)]), "ShellTool"),
        (Sdk("A", mcp_servers=[bank(max_retry_attempts=1)]), "could repeat a write"),
        (SandboxAgent("A"), "SandboxAgent"),
    ],
)
def test_what_cannot_be_hosted_is_refused_at_once(agent, cause):
    with pytest.raises(SetupError, match=cause):
        OpenAIAgents(agent)


def nesting(agent=JUDGE, given="Hi", **options):
    async def instructions(context, _):
        with suppress(Exception):
            await Runner.run(agent, given, **options)

    return Sdk("A", instructions=instructions)


BY_URL = [{"role": "user", "content": [{"type": "input_image", "image_url": "http://127.0.0.1/"}]}]


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (nesting(Sdk("B", tools=[agents.WebSearchTool()])), "WebSearchTool"),
        (nesting(previous_response_id="resp_1"), "previous_response_id"),
        (nesting(session=object()), "with a session"),
        (nesting(given=BY_URL), "as a data URL"),
        (Sdk("A", mcp_servers=[bank()]), "lifespan=MCPServerManager"),
    ],
)
def test_what_shows_only_in_a_run_stops_it_even_if_swallowed(host, provider, agent, cause):
    packet = host(agent, [DONE, DONE]).run("Go")
    assert packet.reason == "fatal_error" and cause in packet.detail
    assert not provider.requests


def test_outside_a_run_the_sdk_is_as_it_was(host, provider, traces):
    agent = Sdk("A", tools=[function_tool(raising)], model="gpt-5")
    assert host(agent, [call("raising", usd=1)]).run("Go").reason == "effect_unknown"

    async def directly():
        async with AsyncOpenAI(base_url=f"{provider.url}/v1") as client:
            model = agents.OpenAIChatCompletionsModel("its-own", client)
            result = Runner.run_streamed(agent, "Go", run_config=agents.RunConfig(model=model))
            async for _ in result.stream_events():
                pass
        return result.final_output

    provider.play([call("raising", usd=1), DONE])
    assert asyncio.run(directly()) == "Done"
    assert provider.requests[-1].body["model"] == "its-own" and traces == ["Agent workflow"]


def test_a_module_that_hides_the_sdk_is_named(tmp_path):
    (tmp_path / "agents.py").touch()
    command = [sys.executable, "-c", "import roundsman.harnesses.openai_agents"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "agents.py hides the OpenAI Agents SDK" in ended.stderr


def test_the_example_in_the_docs(provider):
    page = (Path(__file__).parents[3] / "docs/how-to/openai-agents.md").read_text()
    exec(page.split("```python")[1].split("```")[0], module := {"__name__": __name__})
    refund = call("refund", order_id="1234", usd=250)
    provider.play([call("find_order", order_id="1234"), call("transfer_to_refunds"), refund, DONE])
    with TestFleet(module["support"], model=provider.model("anthropic")) as fleet:
        packet = fleet.resolve(fleet.run("It broke", data={"customer": "ada"}), "approve")
    assert packet.reason == "end_turn"
    assert provider.requests[-1].texts("result")[-1] == "Refunded 250.0 to ada."
