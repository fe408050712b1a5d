"""An evaluation changes nothing: not the world, and not the store."""

import io
import sys
from contextlib import asynccontextmanager, contextmanager

from celery import Celery
from PIL import Image
from pydantic import SecretStr

from roundsman import MCP, Attachment, Call, CeleryTask, Happened, Memory, Sandbox, Schedule, tool
from roundsman.contrib.celery import celery_tool
from roundsman.runtime.credentials import Credential
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from tests.integration.evaluation.shop import DONE, FIND, clerk, compared, evaluated, pay
from tests.integration.mcp import plain_server
from tests.integration.retention.site import KEY
from tests.support import provider as wire
from tests.support.provider import Answer, Provider


def test_no_kind_of_write_runs_and_the_store_stays_as_it_was(serve, tmp_path):
    calls, app = tmp_path / "calls", Celery(broker="memory://", set_as_current=False)
    app.conf.task_always_eager = True
    server = MCP("plain", command=[sys.executable, plain_server.__file__, str(calls)])

    @app.task(shared=False)
    def mail(to: str) -> None:
        """Send mail."""
        DONE.append("mail")

    def reconcile(ctx):
        DONE.append("reconcile")
        return Happened()

    @tool(effect="unsafe", queue="elsewhere", reconcile=reconcile, max_concurrency=1)
    def remote() -> None:
        """Do it on another queue."""
        DONE.append("remote")

    @contextmanager
    def around(ctx):
        DONE.append("around")
        yield

    @asynccontextmanager
    async def lifespan():
        DONE.append("lifespan")
        yield

    fleet = serve(clerk(Call("plain_look"), tools=[server]))
    assert fleet.run("Go.").actions[0].status == "succeeded"
    steps = [
        Call("plain_do"),
        Call("mail", to="ann"),
        Call("remote"),
        Call("memory_write", title="A", text="B"),
        Call("payer", task="Pay."),
        Call("shell", command="touch here"),
    ]
    tools = [server, celery_tool(mail, "unsafe"), remote, Memory(), clerk(pay(), name="payer")]
    terms = {"around_tool": around, "lifespan": lifespan}
    terms["on_end"] = [CeleryTask("told")]
    terms["schedules"] = [Schedule("* * * * *", "Go.")]
    today = clerk(*steps, tools=[*tools, Sandbox()], **terms)

    stored = fleet.stored_text()
    for live_reads, done in ((False, []), (True, ["lifespan"])):
        run = compared(fleet, today, live_reads=live_reads)
        added = [step.tool for step in run.writes_added]
        assert added == ["plain_do", "mail", "remote", "memory_write", "refund"]
        assert [step.tool for step in run.missing_results] == ["shell"]
        assert done == DONE
    assert len(calls.read_text().split()) == 1
    assert fleet.stored_text() == stored


def test_a_server_that_the_stored_run_never_listed_is_not_asked(serve, tmp_path):
    fleet = serve(clerk())
    fleet.run("Go.")
    run = compared(fleet, clerk(tools=[MCP("new", command=["touch", str(tmp_path / "ran")])]))
    assert (run.verdict, (tmp_path / "ran").exists()) == ("inconclusive", False)
    assert "asks no server" in run.why


def test_a_cold_run_comes_whole_and_stays_cold(serve):
    Image.new("RGB", (8, 8)).save(image := io.BytesIO(), "PNG")

    @tool(effect="read")
    def photo() -> dict:
        """Take a photo."""
        return {"front": Attachment(image.getvalue(), "front.png")}

    def script(seen):
        return Answer("Seen.") if seen.texts("result") else Answer(calls=[wire.Call("photo")])

    with Provider(script) as provider:
        agent = clerk(model=provider.model(), tools=[photo], instructions=lambda run: run.data)
        fleet, history = serve(agent), [{"role": "user", "content": "Earlier."}]
        fleet.run("Look.", attachments=[image.getvalue()], history=history, data="Be brief.")
        first = provider.requests[-1]
        for move in (fleet.pack_after, fleet.archive_after):
            move()
            stored = fleet.stored_text()
            assert compared(fleet, agent).verdict == "same"
            assert fleet.stored_text() == stored
            again = provider.requests[-1]
            assert again.instructions == "Be brief."
            assert [(s.text, s.data) for s in again.history] == [
                (s.text, s.data) for s in first.history
            ]
    assert len(first.texts("file")) == 2
    assert fleet.client.runs()[0].archived


def test_secret_arguments_match_and_stay_masked(serve):
    @tool(effect="unsafe")
    def log_in(user: str, password: SecretStr) -> str:
        """Log in."""
        return "In."

    def agent(user):
        return clerk(Call("log_in", user=user, password="correct-horse-battery"), tools=[log_in])

    fleet = serve(agent("ann"))
    fleet.run("Log in.")
    assert compared(fleet, agent("ann")).verdict == "same"
    other = evaluated(fleet, agent("bob"))
    assert other.runs[0].verdict == "worse"
    assert "correct-horse" not in other.model_dump_json()


def test_a_tenants_key_is_used_only_on_request(serve):
    key = "key-of-acme-0123456789"
    with Provider(lambda seen: Answer(f"Hello, {key}."), key=key) as provider:
        fleet = serve(clerk(FIND))
        fleet.run("Go.", tenant="acme")
        today = clerk(model=(model := provider.model(vault=True)))
        entry = Cipher(KEY).seal("acme", model.base_url, Credential(access_token=key), 0)
        run_blocking(fleet.store.vault.put(entry))
        refused = compared(fleet, today)
        assert (refused.verdict, provider.requests) == ("inconclusive", [])
        assert "--tenant-keys" in refused.why
        allowed = compared(fleet, today, tenant_keys=True)
    assert (allowed.verdict, key in allowed.after.output) == ("same", False)
