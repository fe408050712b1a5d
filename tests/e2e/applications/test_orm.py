"""A worker with default settings, whose tools use Django's ORM on a real PostgreSQL."""

import time
from itertools import cycle, islice
from urllib.parse import urlsplit

import psycopg
import pytest

from roundsman_worker.tools.django_orm import KEPT_FOR_JOBS, MAX_CONNECTED
from tests.support.processes import PATIENCE_S, Fleet, until
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("orm")

APP = "tests.e2e.applications.orm"


@pytest.fixture(scope="module")
def fleet(server, postgres, tmp_path_factory):
    with Fleet(server, tmp_path_factory.mktemp("orm"), f"{APP}.agents") as fleet:
        port = str(urlsplit(postgres.url).port)
        fleet.env |= {"DJANGO_SETTINGS_MODULE": f"{APP}.settings", "PGPORT": port}
        (fleet.worker,) = fleet.start()
        yield fleet


@pytest.fixture
def database(postgres, fleet):
    class Database:
        def count_connections(self):
            sql = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
            return connection.execute(sql, [fleet.prefix]).fetchone()[0]

        def let_queries_go(self):
            connection.execute("SELECT pg_advisory_unlock(1)")

    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute("SELECT pg_advisory_lock(1)")
        yield Database()


def submit(fleet, tool, **job):
    return fleet.client.submit("clerk", "Go.", data=tool, **job)


def await_calls(fleet, runs):
    ids, world = {run.id for run in runs}, World(fleet.folder)
    until(lambda: ids <= {fact["run_id"] for fact in world.seen("began")}, "every call to begin")


def test_two_hundred_runs_share_few_connections_and_leave_none(fleet, database):
    until(lambda: database.count_connections() == 0, "the import's connection to close")
    tools = islice(cycle(["plain", "awaited", "offloaded"]), 200)
    runs = [submit(fleet, tool) for tool in tools]
    await_calls(fleet, runs)
    until(lambda: database.count_connections() == MAX_CONNECTED)

    assert submit(fleet, "elsewhere").wait(PATIENCE_S).ok
    runs += [submit(fleet, "plain", tags={"policy": "queries"}) for _ in range(20)]
    await_calls(fleet, [hasty := submit(fleet, "hasty")])
    time.sleep(1.2)  # more than its time-out
    counts = [database.count_connections()]
    database.let_queries_go()
    for run in runs:
        assert run.wait(PATIENCE_S).actions[0].result == ["contenttype"]
        counts.append(database.count_connections())

    assert hasty.wait(PATIENCE_S).actions[0].result == 1
    assert counts[0] == MAX_CONNECTED and max(counts) <= 50
    until(lambda: database.count_connections() == 0, "every connection to close", seconds=5)


def test_an_async_call_that_timed_out_closes_its_connection_once_its_query_ends(fleet, database):
    assert submit(fleet, "stuck").wait(PATIENCE_S).reason == "tool_exhausted"
    assert database.count_connections() == 1
    database.let_queries_go()
    until(lambda: database.count_connections() == 0, "its connection to close", seconds=5)


def test_a_call_with_more_queries_than_connections_still_times_out(fleet, database):
    assert submit(fleet, "greedy").wait(PATIENCE_S).reason == "tool_exhausted"
    assert database.count_connections() <= MAX_CONNECTED
    database.let_queries_go()
    until(lambda: database.count_connections() == 0, "its connections to close")


def test_calls_that_have_a_connection_never_wait_for_ever_for_a_thread(fleet, database):
    """Each needs a thread for its result, and those that wait for a connection hold them all."""
    fleet.worker.stop()
    fleet.add_worker("--threads", "2")
    runs = [submit(fleet, "counted") for _ in range(MAX_CONNECTED)]
    await_calls(fleet, runs)
    until(lambda: database.count_connections() >= MAX_CONNECTED - KEPT_FOR_JOBS)
    await_calls(fleet, others := [submit(fleet, "plain") for _ in range(2)])
    database.let_queries_go()
    assert all(run.wait(PATIENCE_S).ok for run in runs + others)
