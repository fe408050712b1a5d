"""What is particular to the Claude Agent SDK. Each run, and each replay, starts a real child."""

import base64
import http.client
import io
import os
import shutil
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    ClaudeSDKClient,
    HookMatcher,
    PermissionResultAllow,
    PermissionResultDeny,
    create_sdk_mcp_server,
    query,
    tool,
)
from mcp.server import Server
from PIL import Image

from roundsman import Agent, Attachment, Limits, Sandbox, SetupError
from roundsman.core.log.transcript import ToolDefinition
from roundsman.harnesses.claude_code import ClaudeCode
from roundsman.harnesses.claude_code.tools import Toolbox
from roundsman_kit.testing import TestFleet
from tests.support.frameworks.claude_code import ask_nested, options, shown
from tests.support.processes import until
from tests.support.provider import Answer, Call, Provider

FIND, REFUND = shown("find"), shown("refund")
NO_PROGRAM = ClaudeAgentOptions(cli_path="/nowhere/claude")
LONG_TEXT = "word " * 20_000 + "end"  # Claude Code moves such a text to a file


def find(order: int):
    """Look up an order."""
    return f"Order {order} has shipped."


def refund(usd: int):
    """Refund money."""
    return f"Refunded {usd}."


def calls(*wanted):
    return Answer(calls=[Call(name, arguments) for name, arguments in wanted])


def decision(verdict, **more):
    specific = {"hookEventName": "PreToolUse", "permissionDecision": verdict, **more}
    return {"hookSpecificOutput": specific}


def hook(function, matcher=None, **terms):
    async def callback(event, _call_id, _context):
        return function(event)

    return [HookMatcher(matcher, [callback], **terms)]


@contextmanager
def hosting(given, script, *, rules=None, **terms):
    with Provider(script) as provider:
        harness = ClaudeCode(given, rules=rules)
        agent = Agent("shop", model=provider.model("openai-chat"), harness=harness, **terms)
        with TestFleet(agent) as fleet:
            yield fleet, provider.requests
        assert not provider.refusals


def made(packet):
    return [(each.tool, each.arguments, each.status) for each in packet.actions]


def claude_of(pid):
    (child,) = [each for each in psutil.Process(pid).children() if each.name() == "claude"]
    return child


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def png(colour):
    Image.new("RGB", (8, 8), colour).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_the_child_has_only_a_token_and_a_home_and_both_end_with_the_loop(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", "of-the-worker")
    seen = {}

    def look():
        """Look around."""
        child = claude_of(os.getpid())
        env = child.environ()
        host, port = env["ANTHROPIC_BASE_URL"].removeprefix("http://").split(":")

        def status(path, key):
            with closing(http.client.HTTPConnection(host, port)) as gateway:
                gateway.request("POST", path, "{}", {"x-api-key": key})
                return gateway.getresponse().status

        statuses = [status("/v1/messages", key) for key in ("", "another")]
        statuses.append(status("/v1/files", env["ANTHROPIC_API_KEY"]))
        peers = {each.raddr for each in child.net_connections() if each.raddr}
        seen.update(child=child, env=env, cwd=child.cwd(), statuses=statuses, host=host)
        seen.update(others=peers - {(host, int(port))}, mode=Path(env["HOME"]).stat().st_mode)

    given = options([look], env={"ANTHROPIC_API_KEY": "of-the-options"})
    before = dict(vars(given))
    with hosting(given, [calls((shown("look"), {})), Answer("Done.")]) as (fleet, requests):
        assert fleet.run("Look.").output == "Done."

    env = seen["env"]
    assert not {"of-the-worker", "of-the-options"} & set(env.values())
    assert (seen["host"], seen["statuses"], seen["others"]) == ("127.0.0.1", [401, 401, 404], set())
    assert seen["cwd"] == env["HOME"] and seen["mode"] & 0o077 == 0
    until(lambda: is_gone(seen["child"]) and not Path(env["HOME"]).exists())
    assert requests[0].tools == [shown("look")]
    assert env["HOME"] not in str(requests[-1].body)
    assert vars(given) == before


KILLED = """
import time
from roundsman import Agent, Call, Scripted
from roundsman_kit.testing import TestFleet
from tests.support.frameworks.claude_code import harness, shown

def hang():
    print(flush=True)
    time.sleep(180)

TestFleet(Agent("a", model=Scripted([Call(shown("hang"))]), harness=harness([hang]))).run("Go.")
"""


@pytest.mark.long
def test_the_child_and_its_home_go_with_a_killed_worker():
    with subprocess.Popen([sys.executable, "-c", KILLED], stdout=subprocess.PIPE) as worker:
        try:
            worker.stdout.readline()
            child = claude_of(worker.pid)
            home = Path(child.cwd())
            child.suspend()  # so that it cannot leave of its own accord
        finally:
            worker.kill()
    until(lambda: is_gone(child) and not home.exists())


def test_a_child_that_is_killed_is_replayed():
    def script(seen):
        if seen.texts("result"):
            return Answer("Done.")
        (child := claude_of(os.getpid())).kill()
        until(lambda: is_gone(child))
        return calls((REFUND, {"usd": 5}))

    with hosting(options([refund]), script) as (fleet, requests):
        packet = fleet.run("Refund.")
    assert (packet.output, len(requests)) == ("Done.", 2)
    assert made(packet) == [(REFUND, {"usd": 5}, "succeeded")]


def test_history_files_and_later_prompts_reach_the_model_as_they_are(tmp_path):
    (secret := tmp_path / "note.txt").write_text("on the worker's disk")

    @tool("photo", "Take a photo.", {})
    async def photo(_arguments):
        data = base64.b64encode(png("blue")).decode()
        return {"content": [{"type": "image", "data": data, "mimeType": "image/png"}]}

    @tool("log", "Read the log.", {})
    async def log(_arguments):
        return {"content": [{"type": "text", "text": LONG_TEXT}]}

    @tool("busy", "Fail.", {})
    async def busy(_arguments):
        return {"content": [{"type": "text", "text": "Try later."}], "is_error": True}

    server = create_sdk_mcp_server("shop", tools=[photo, log, busy])
    given = ClaudeAgentOptions(mcp_servers={"shop": server}, allowed_tools=["mcp__shop"])
    script = [
        calls((shown("photo"), {}), (shown("busy"), {})),
        Answer("Blue."),
        calls((shown("log"), {})),
        Answer("Long."),
    ]
    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hello."}]
    prompt = f"/clear @{secret} "
    with hosting(given, script) as (fleet, requests):
        first = fleet.run(prompt, history=history, attachments=[Attachment(png("red"))])
        second = fleet.send(first, "And the log?")

    assert (first.output, second.output) == ("Blue.", "Long.")
    assert [each.status for each in first.actions] == ["succeeded", "failed"]
    assert requests[0].texts("user")[0] == "Hello" and prompt in requests[0].texts("user")[-1]
    assert [each.data for each in requests[1].history if each.data] == [png("red"), png("blue")]
    assert "Try later." in (failed := requests[1].texts("result")[1]) and "in part" in failed
    assert requests[-1].texts("result")[-1] == LONG_TEXT
    assert "worker's disk" not in str(requests[-1].body)
    for earlier, later in pairwise(requests[:3]):  # across a replay too
        sent = earlier.body["messages"]
        assert later.body["messages"][: len(sent)] == sent


def test_hooks_and_permissions_decide_on_each_call_and_the_rest_keep_their_order():
    def before(event):
        usd = event["tool_input"]["usd"]
        if usd == 1:
            return decision("deny", permissionDecisionReason="Too small.")
        return decision("allow", updatedInput={"usd": 20}) if usd == 2 else {}

    async def can_use_tool(_name, arguments, _context):
        if arguments["usd"] == 3:
            return PermissionResultDeny(message="Not three.")
        return PermissionResultAllow()

    def after(_event):
        specific = {"updatedMCPToolOutput": "Hidden.", "additionalContext": LONG_TEXT}
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", **specific}}

    hooks = {"PreToolUse": hook(before, REFUND), "PostToolUse": hook(after, FIND)}
    given = options([find, refund], flagged=["refund"], hooks=hooks, can_use_tool=can_use_tool)
    large = {"order": 2**60 + 1}  # JavaScript rounds it
    wanted = [*((REFUND, {"usd": usd}) for usd in (4, 1, 2, 3)), ("Bash", {}), (FIND, large)]
    with hosting(given, [calls(*wanted), Answer("Done.")]) as (fleet, requests):
        packet = fleet.run("Refund.")

    assert packet.ok
    assert made(packet) == [
        (REFUND, {"usd": 4}, "succeeded"),
        (REFUND, {"usd": 20}, "succeeded"),
        (FIND, large, "succeeded"),
    ]
    told = ["Refunded 4.", "Too small.", "Refunded 20.", "Not three.", "no tool named", "Hidden."]
    for words, result in zip(told, requests[1].texts("result"), strict=True):
        assert words in result
    assert LONG_TEXT in requests[1].texts("user")[-1]


@pytest.mark.parametrize("verdict", ["ask", pytest.param("defer", marks=pytest.mark.long)])
def test_a_hook_that_asks_makes_a_review(verdict, caplog):
    given = options([refund], hooks={"PreToolUse": hook(lambda _: decision(verdict))})
    with hosting(given, [calls((REFUND, {"usd": 5})), Answer("Done.")]) as (fleet, requests):
        packet = fleet.run("Refund.")
        assert packet.reason == "review_required"
        assert fleet.resolve(packet, "approve").output == "Done."
    assert requests[-1].texts("result") == ["Refunded 5."]
    assert not [each for each in caplog.records if each.levelname == "ERROR"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("mode", "reason", "results"),
    [("bypassPermissions", "end_turn", ["succeeded"]), ("dontAsk", "end_turn", [])],
)
def test_permission_modes(mode, reason, results):
    given = options([refund], flagged=["refund"], permission_mode=mode)
    with hosting(given, [calls((REFUND, {"usd": 5})), Answer("Done.")]) as (fleet, _):
        packet = fleet.run("Refund.")
    assert (packet.reason, [each.status for each in packet.actions]) == (reason, results)


def test_a_hook_that_raises_lets_no_call_through():
    given = options([refund], hooks={"PreToolUse": hook(lambda event: event["customer"])})
    with hosting(given, [calls((REFUND, {"usd": 5})), Answer("Done.")]) as (fleet, _):
        packet = fleet.run("Refund.")
    assert (packet.reason, packet.actions) == ("fatal_error", [])
    assert "customer" in packet.detail


def test_a_hook_that_stops_the_agent_trips_it_and_none_of_the_calls_runs():
    stop = hook(lambda _: {"continue_": False, "stopReason": "Closed today."}, REFUND)
    given = options([find, refund], hooks={"PreToolUse": stop})
    with hosting(given, [calls((FIND, {"order": 7}), (REFUND, {"usd": 5}))]) as (fleet, _):
        packet = fleet.run("Refund.")
    assert not packet.ok and not packet.actions and "Closed today." in packet.detail


@pytest.mark.long
def test_a_hook_that_asks_a_model_blocks_a_prompt_and_is_replayed():
    async def screen(event, _call_id, _context):
        verdict = await ask_nested(f"Is this rude? {event['prompt']}")
        return {"decision": "block", "reason": "That is rude."} if verdict == "Yes" else {}

    given = options(hooks={"UserPromptSubmit": [HookMatcher(hooks=[screen])]})
    with hosting(given, [Answer("Yes"), Answer("No"), Answer("Hello.")]) as (fleet, requests):
        packet = fleet.run("Bah.")
        assert not packet.ok and "That is rude." in packet.detail
        assert fleet.send(packet, "Good day.").output == "Hello."
    assert len(requests) == 3 and requests[-1].texts("user") == ["Good day."]


def test_sub_agents_run_side_by_side_and_are_replayed():
    agents = {"clerk": AgentDefinition("Refunds.", "You are a clerk.", [REFUND], model="haiku")}

    def script(seen):
        results = seen.texts("result")
        if "You are a clerk." in seen.instructions:
            assert seen.tools == [REFUND]
            usd = int(seen.texts("user")[0])
            return (
                Answer(f"{LONG_TEXT * (usd > 5)} {results[0]}")
                if results
                else calls((REFUND, {"usd": usd}))
            )
        task = {"subagent_type": "clerk", "description": "Refund", "isolation": "worktree"}
        delegate = calls(*(("Agent", {**task, "prompt": usd}) for usd in ("5", "500")))
        return Answer("Done.") if results else delegate

    rules = {"refund": {"approval": lambda usd: usd > 100}}
    with hosting(options([find, refund], agents=agents), script, rules=rules) as (fleet, requests):
        packet = fleet.run("Refund both.")
        assert packet.reason == "review_required"
        packet = fleet.resolve(packet, "approve")

    assert packet.output == "Done." and len(requests) == 6
    assert sorted(each.result for each in packet.actions) == ["Refunded 5.", "Refunded 500."]
    small, large = requests[-1].texts("result")
    assert small.endswith("Refunded 5.") and large.endswith(f"{LONG_TEXT} Refunded 500.")
    assert "clerk: Refunds." in requests[0].instructions


def test_a_call_that_is_denied_two_agents_down_does_not_hold_up_the_others():
    agents = {
        "boss": AgentDefinition("Delegates.", "You are a boss."),
        "clerk": AgentDefinition("Refunds.", "You are a clerk.", [REFUND]),
    }

    def script(seen):
        if seen.texts("result"):
            return Answer("Done.")
        if "You are a clerk." in seen.instructions:
            return calls((REFUND, {"usd": 5}), (FIND, {"order": 7}))
        below = "clerk" if "You are a boss." in seen.instructions else "boss"
        return calls(("Agent", {"subagent_type": below, "description": "Refund", "prompt": "Go."}))

    with hosting(options([find, refund], agents=agents), script) as (fleet, _):
        packet = fleet.run("Refund.")
    assert packet.ok and made(packet) == [(REFUND, {"usd": 5}, "succeeded")]


SCHEMA = {"type": "object", "properties": {"usd": {"type": "integer"}}}
TYPED = {"type": "json_schema", "schema": SCHEMA}
NOT_YET = {"decision": "block", "reason": "Check it again."}


def test_typed_output_is_asked_for_again_until_it_fits():
    written = [{"usd": "five"}, '{"usd": 1', {"usd": 5}]
    early = calls(("StructuredOutput", {"usd": 1}), (REFUND, {"usd": "one"}))
    script = [early, *(calls(("StructuredOutput", each)) for each in written)]
    with hosting(options([refund], output_format=TYPED), script) as (fleet, requests):
        packet = fleet.run("How much?")
    assert (packet.ok, packet.output, len(packet.actions)) == (True, {"usd": 5}, 1)
    too_early, _, wrong, broken = requests[-1].texts("result")
    assert "by itself" in too_early and "integer" in wrong and "not valid JSON" in broken


@pytest.mark.parametrize(
    ("terms", "answer", "why"),
    [
        ({"max_turns": 1}, calls((FIND, {"order": 7})), "maximum number of turns"),
        ({"output_format": TYPED}, Answer("Five."), "output_format"),
        ({"hooks": {"Stop": hook(lambda _: NOT_YET)}}, Answer("Five."), "all 12 of its rounds"),
    ],
)
def test_no_answer_is_no_success(terms, answer, why):
    given, limits = options([find], **terms), Limits(max_rounds=12)
    with hosting(given, lambda _: answer, limits=limits) as (fleet, _):
        packet = fleet.run("How much?")
    assert packet.limit_hit in ("gave_up", "max_rounds") and why in packet.detail


@pytest.mark.long
def test_a_run_that_reached_max_turns_can_be_resumed():
    script = [calls((FIND, {"order": 7})), Answer("Shipped.")]
    rules = {"find": {"effect": "read"}}
    with hosting(options([find], max_turns=1), script, rules=rules) as (fleet, _):
        assert fleet.resolve(fleet.run("Where is it?"), "resume").output == "Shipped."


def test_built_in_tools_are_the_sandboxs_and_their_hooks_still_apply():
    if not shutil.which("bwrap"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("bwrap is not installed")

    def guard(event):
        return decision("deny") if event["tool_input"]["file_path"] == ".env" else {}

    given = ClaudeAgentOptions(
        allowed_tools=["Bash", "Write", "Edit"],
        disallowed_tools=["Read"],
        hooks={"PreToolUse": hook(guard, "Write|Edit")},
    )
    writes = [("write_file", {"path": path, "content": "x"}) for path in (".env", "notes")]
    edit = ("edit_file", {"path": "notes", "old": "x", "new": "y  \n"})
    command = {"command": "ls -A; cat notes"}
    slips = [("write_file", {}), ("Bash", command)]  # the first makes the hook raise
    script = [calls(*writes, edit, ("shell", command), *slips), Answer("Done.")]
    with hosting(given, script, tools=[Sandbox()]) as (fleet, requests):
        packet = fleet.run("Write.")

    assert sorted(requests[0].tools) == ["edit_file", "shell", "write_file"]
    assert made(packet)[:2] == [(*writes[1], "succeeded"), (*edit, "succeeded")]
    assert packet.actions[2].result["output"] == "notes\ny  \n"
    assert packet.ok and len(packet.actions) == 3
    assert requests[1].texts("result")[-1].endswith("Use shell.")


@pytest.mark.parametrize(
    ("terms", "offered"),
    [
        ({"tools": ["Read", "Grep"]}, {"Read", "Bash"}),
        ({"disallowed_tools": ["shell", "Edit"]}, {"Read", "Write"}),
        ({"tools": []}, {"Bash", "Read", "Write", "Edit"}),
    ],
)
def test_options_withhold_the_sandboxs_tools(terms, offered):
    names = ("shell", "read_file", "write_file", "edit_file")
    sandbox = [ToolDefinition(name=name, description="", parameters={}) for name in names]
    assert Toolbox(None, ClaudeAgentOptions(**terms), sandbox, print).tools.keys() == offered


def test_built_in_tools_need_a_sandbox():
    harness = ClaudeCode(ClaudeAgentOptions(allowed_tools=["Read", "Bash"]))
    with pytest.raises(SetupError, match=r"Bash, Read.*Add Sandbox\(\)"):
        Agent("shop", model="openai:gpt-5.5", harness=harness)


async def with_a_client():
    """Ask."""
    async with ClaudeSDKClient(NO_PROGRAM):
        pass


async def with_the_web():
    """Ask."""
    async for _ in query(prompt="Hi", options=replace(NO_PROGRAM, tools=["WebSearch"])):
        pass


@pytest.mark.parametrize(
    ("nested", "why"),
    [
        (with_a_client, "Use query()"),
        pytest.param(with_the_web, "WebSearch", marks=pytest.mark.long),
    ],
)
def test_a_nested_agent_that_cannot_be_metered_is_refused(nested, why):
    script = [calls((shown(nested.__name__), {})), Answer("Done.")]
    rules = {nested.__name__: {"effect": "read"}}
    with hosting(options([nested]), script, rules=rules) as (fleet, _):
        packet = fleet.run("Ask.")
    assert packet.reason == "fatal_error" and why in packet.detail


@pytest.mark.parametrize(
    ("terms", "advice"),
    [
        ({"mcp_servers": {"db": {"command": "db"}}}, r"'db'.*MCP\(\.\.\.\)"),
        ({"mcp_servers": {"db": {"type": "sdk", "instance": Server("db")}}}, "create_sdk_mcp"),
        ({"mcp_servers": ".mcp.json"}, "in a file"),
        ({"allowed_tools": ["WebFetch(domain:example.com)"]}, "WebFetch would not pass"),
        ({"agents": {"a": AgentDefinition("", "", ["WebSearch"])}}, "WebSearch would not pass"),
        ({"agents": {"a": AgentDefinition("", "", memory="user")}}, "memory"),
        ({"tools": ["AskUserQuestion"]}, "ask_user"),
        ({"disallowed_tools": ["Bash(rm *)"]}, "PreToolUse"),
        ({"hooks": {"PermissionRequest": hook(dict)}}, "Use can_use_tool"),
        ({"permission_mode": "auto"}, "'auto'"),
        ({"setting_sources": ["project"]}, "system_prompt"),
        ({"resume": "abc"}, "history="),
        ({"max_budget_usd": 1}, "max_cost_usd"),
        ({"extra_args": {"chrome": None}}, "extra_args"),
    ],
)
def test_options_that_cannot_be_kept_are_refused_at_once(terms, advice):
    with pytest.raises(SetupError, match=advice):
        ClaudeCode(ClaudeAgentOptions(**terms))


def test_a_system_prompt_too_long_for_a_command_line_is_given_as_a_file(tmp_path):
    (path := tmp_path / "prompt.txt").write_text(prompt := "Be brief. " * 15_000 + "Be kind.")
    with hosting(options([find], system_prompt=prompt), lambda _: Answer("Hi.")) as (fleet, seen):
        assert 'give system_prompt as {"type": "file"' in fleet.run("Hello").detail and not seen
    given = options([find], system_prompt={"type": "file", "path": str(path)})
    with hosting(given, lambda _: Answer("Hi.")) as (fleet, seen):
        assert fleet.run("Hello").ok and prompt in str(seen[0].body)


def test_other_mistakes_are_named():
    with pytest.raises(SetupError, match="takes ClaudeAgentOptions, not dict"):
        ClaudeCode({})
    with pytest.raises(SetupError, match="Check cli_path"):
        ClaudeCode(NO_PROGRAM).load()


def test_rules_take_a_short_name_if_only_one_tool_has_it():
    given, read = options([find, refund]), {"effect": "read"}
    assert ClaudeCode(given, rules={"find": read, REFUND: {}}).rules == {FIND: read, REFUND: {}}
    with pytest.raises(SetupError, match=f"'fnid', but the tools are: {FIND}"):
        ClaudeCode(given, rules={"fnid": read})
    with pytest.raises(SetupError, match="both"):
        ClaudeCode(given, rules={"find": read, FIND: read})
    given.mcp_servers["depot"] = given.mcp_servers["shop"]
    with pytest.raises(SetupError, match=f"{FIND} or mcp__depot__find"):
        ClaudeCode(given, rules={"find": read})
