"""A real worker in an application that has its own logging, Sentry and OpenTelemetry."""

import json
from types import SimpleNamespace

import pytest

from roundsman.runtime.scrubbing import MASK
from tests.support.processes import PATIENCE_S, Fleet, until
from tests.support.provider import Answer, Call, Provider
from tests.support.sentry import Sentry

pytestmark = pytest.mark.xdist_group("observing")

KEY = "sk-own-71c2e90b4d6a3f58"
TOOLS = {
    "ann": "log_in",
    "bob": "log_in",
    "cai": "log_in_async",
    "dev": "log_in_async",
    "eve": "log_and_raise",
    "fay": "refuse",
}
SPILLERS = ("ann", "bob", "cai", "dev")


def play_the_model(seen):
    if seen.texts("result"):
        return Answer("The confidential answer.")
    name = seen.texts("user")[0].split()[-1]
    return Answer(calls=[Call(TOOLS[name], {"name": name, "password": f"hunter2-{name}"})])


@pytest.fixture(scope="module")
def seen(server, tmp_path_factory):
    """What the application has been told, once six runs have ended and the worker has stopped."""
    folder = tmp_path_factory.mktemp("observed")
    with (
        Sentry() as sentry,
        Provider(play_the_model, key=KEY) as provider,
        Fleet(server, folder, "tests.e2e.applications.observed_app") as fleet,
    ):
        env = {"OWN_DSN": sentry.dsn, "MODEL_URL": f"{provider.url}/v1", "MODEL_API_KEY": KEY}
        fleet.spawn("dispatcher", "--port", "0")
        worker = fleet.spawn("worker", fleet.app, **env)
        until(lambda: fleet.client.agents() or not worker.alive)
        assert worker.alive, worker.log
        runs = {
            name: fleet.client.submit("clerk", f"The confidential job of {name}", tenant="acme")
            for name in TOOLS
        }
        assert [run.wait(PATIENCE_S).reason for run in runs.values()] == ["end_turn"] * len(runs)
        assert worker.stop() == 0
        return SimpleNamespace(
            ids={name: run.id for name, run in runs.items()},
            sentry=sentry,
            stderr=worker.log,
            log=(folder / "app.log").read_text(),
            spans=(folder / "spans.log").read_text(),
        )


def test_logs_go_to_the_applications_handler_alone(seen):
    assert seen.stderr == ""
    assert "INFO|roundsman_worker.process.service|None|worker ready agents='clerk'" in seen.log
    assert f"|{seen.ids['ann']}|run ended" in seen.log
    assert "below its level" not in seen.log


@pytest.mark.parametrize("name", SPILLERS)
def test_a_tools_lines_and_its_failure_have_the_runs_id(seen, name):
    assert f"INFO|shop|{seen.ids[name]}|{name} logs in with {MASK} and {MASK}\n" in seen.log
    failure = seen.log.partition(f"|{seen.ids[name]}|tool raised")[2].partition("|")[0]
    assert f"ConnectionError: refused {MASK}" in failure and ", in fail\n" in failure


@pytest.mark.parametrize("name", [*SPILLERS, "eve"])
def test_an_exception_reaches_sentry_once(seen, name):
    (event,) = seen.sentry.events_of(seen.ids[name])
    cause, error = event["exception"]["values"]
    assert (cause["type"], cause["value"]) == ("KeyError", repr(MASK))
    assert (error["type"], error["value"]) == ("ConnectionError", f"refused {MASK}")
    *_, tool, last = error["stacktrace"]["frames"]
    assert (tool["function"], last["function"]) == (TOOLS[name], "fail")
    assert tool["vars"]["name"] == repr(name)
    assert event["extra"]["hook_saw"] == f"ConnectionError: refused {MASK}"


@pytest.mark.parametrize("name", SPILLERS)
def test_runs_that_fail_together_keep_their_own_scopes(seen, name):
    (event,) = seen.sentry.events_of(id := seen.ids[name])
    own = {"run_id": id, "agent": "clerk", "tenant": "acme", "tool": TOOLS[name]}
    assert event["tags"] == own | {"customer": name, "around": id}
    crumbs = json.dumps(event["breadcrumbs"])
    assert [each for each in SPILLERS if f"crumb of {each}" in crumbs] == [name]


def test_nothing_else_is_reported(seen):
    assert len(seen.sentry.events) == len(TOOLS) - 1


def test_the_applications_exporter_gets_the_spans(seen):
    assert "execute_tool log_in_async" in seen.spans


def test_no_secret_and_no_job_leaves_the_worker(seen):
    assert f"check {MASK}" in seen.sentry.text, "Sentry got no spans"
    for text in (seen.sentry.text, seen.log, seen.spans):
        assert [word for word in ("hunter2", KEY[7:], "confidential") if word in text] == []
