"""Schedules in a real fleet with two dispatchers, through HTTP, the console and the commands."""

import json
from datetime import datetime
from itertools import pairwise

import pytest

from tests.e2e.api.service import Service, problem
from tests.e2e.commands.shell import QuickShell, assert_one_line
from tests.e2e.console.console import Console
from tests.support.processes import PATIENCE_S, until

pytestmark = pytest.mark.xdist_group("schedules")


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory):
    with Service(server, tmp_path_factory.mktemp("schedules")) as fleet:
        fleet.app = "tests.e2e.schedules.app"
        fleet.spawn("dispatcher", "--port", "0")
        fleet.start()
        yield fleet


def test_over_http_a_token_operates_its_own_tenants_schedules(fleet):
    path = "/v1/schedules/digest:acme"
    with fleet.caller("oncall", "acme") as ann:
        (listed,) = ann.get("/v1/schedules").json()["items"]
        assert listed["next_at"].endswith("-02-29T07:00:00+01:00")
        assert ann.post(f"{path}/pause").json()["paused_by"] == ann.name
        first, again = (ann.post(f"{path}/fire", headers={"Idempotency-Key": "k"}) for _ in "ab")
        assert (first.status_code, first.json()) == (202, again.json())
        assert fleet.client.run(first.json()["id"]).wait(PATIENCE_S).tenant == "acme"
        assert ann.post(f"{path}/resume").json()["state"] == "active"
        for verb in ("pause", "resume", "fire"):
            theirs = ann.post(f"/v1/schedules/digest:globex/{verb}")
            assert problem(theirs) == (404, "no_such_schedule")


def test_in_the_console(fleet):
    console, path = Console(fleet), "/schedules/digest:acme"
    console.tenant = "acme"
    ann, backend = console.visitor("oncall"), console.visitor("submit")
    page = ann.get("/schedules").text
    assert "&lt;b&gt;Leap" in page and "Fire now" in page and "globex" not in page
    assert "Fire now" not in backend.get("/schedules").text
    assert backend.send_form(f"{path}/pause").status_code == 403
    assert ann.send_form("/schedules/digest:globex/pause").status_code == 404

    ann.send_form(f"{path}/pause")
    assert f"Paused by {ann.name}" in ann.get("/schedules").text
    (location,) = {ann.send_form(f"{path}/fire", key="form").headers["location"] for _ in "ab"}
    assert fleet.client.run(location.rpartition("/")[2]).wait(PATIENCE_S).ok
    ann.send_form(f"{path}/resume")
    assert not fleet.client.schedule("digest:acme").paused
    console.close()


def test_the_commands(fleet, tmp_path):
    shell = QuickShell(tmp_path)
    shell.env |= {"ROUNDSMAN_REDIS_URL": fleet.server.url, "ROUNDSMAN_PREFIX": fleet.prefix}
    assert shell("schedule", "pause", "digest:globex", "--by", "ann").returncode == 0
    assert "digest:globex  paused" in shell("schedule", "list").stdout
    run_id = shell("schedule", "fire", "digest:globex").stdout.strip()
    assert fleet.client.run(run_id).wait(PATIENCE_S).prompt == "Theirs"
    assert "-02-29 07:00:00 UTC" in shell("schedule", "resume", "digest:globex").stdout
    (listed,) = json.loads(shell("schedule", "list", "--tenant", "globex", "--json").stdout)
    assert (listed["state"], listed["last_run_id"]) == ("active", run_id)
    assert_one_line(shell("schedule", "pause", "digest"), "AGENT:NAME")


def test_two_dispatchers_start_one_run_for_each_second(fleet):
    def fired():
        runs = fleet.client.runs(tags={"schedule": "digest:tick"}, limit=1000)
        return sorted(datetime.fromisoformat(run.tags["scheduled_for"]) for run in runs)

    until(lambda: len(fired()) >= 3, "three firings")
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(fired())} == {1}
