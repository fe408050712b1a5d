"""An archived run, over HTTP and in the console."""

import pytest
from fastapi.testclient import TestClient

from roundsman import Agent, Say, Scripted
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.api.app import build_app
from roundsman_dispatcher.console.app import mount_console
from tests.e2e.api.service import problem
from tests.integration.retention.site import Site


@pytest.fixture
def site(server, tmp_path):
    with Site(Agent("a", model=Scripted([Say("farewell")])), server, tmp_path / "archive") as site:
        site.run_id = site.run("go").run_id
        site.archive_after()
        yield site


@pytest.fixture
def caller(site):
    app, secret = build_app(site.store, None), run_blocking(site.store.tokens.create("a", "admin"))
    mount_console(app, site.store)
    caller = TestClient(app, headers={"Authorization": f"Bearer {secret}"})
    caller.post("/console/sign-in", data={"token": secret})
    return caller


@pytest.mark.parametrize("path", ["packet", "events", "log"])
def test_it_is_marked_and_reads_like_any_other(site, caller, path):
    assert [run["archived"] for run in caller.get("/v1/runs").json()["items"]] == [True]
    assert ">archived<" in caller.get("/console/runs").text
    assert "farewell" in caller.get(f"/v1/runs/{site.run_id}/{path}").text


def test_an_archive_that_is_away_is_a_503_that_does_not_say_where(site, caller, tmp_path):
    site.archive.rename(tmp_path / "elsewhere")
    answers = [caller.get(f"/v1/runs/{site.run_id}/{path}") for path in ("packet", "events", "log")]
    assert {problem(answer) for answer in answers} == {(503, "archive_unavailable")}
    page = caller.get(f"/console/runs/{site.run_id}")
    assert page.status_code == 503
    assert not any(str(tmp_path) in answer.text for answer in [*answers, page])
