"""A dispatcher, two Celery workers and Redis, as separate processes, on a good day."""

import asyncio
import threading

import pytest

from roundsman import AsyncClient, Rejected
from tests.support.processes import Fleet, http_get, until
from tests.support.provider import PROTOCOLS, Answer, Call, Provider, Tokens
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("running")


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory, provider):
    with Fleet(server, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.workers = fleet.start("--concurrency", "10", workers=2, PROVIDER_URL=provider.url)
        yield fleet


@pytest.fixture
def world(fleet):
    return World(fleet.folder)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_job_goes_from_submit_to_packet(fleet, provider, world, protocol):
    provider.play(
        [
            Answer(thinking="Pay first.", calls=[Call("pay", {"n": 1})], usage=Tokens(100, 10)),
            Answer("It is paid.", usage=Tokens(200, 20), gap_s=0.02),
        ]
    )
    run = fleet.client.submit(protocol, "Pay the bill", tenant="acme")
    events = list(run.events())
    packet = run.wait(timeout=0)

    def said(kind):
        return "".join(event.data["text"] for event in events if event.type == kind)

    assert (packet.reason, packet.output, packet.tenant) == ("end_turn", "It is paid.", "acme")
    assert (said("thinking"), said("text_delta")) == ("Pay first.", "It is paid.")
    assert (packet.spend.model_usd, packet.spend.tool_usd) == (0.00036, 0.01)
    assert len(world.seen("effect", run.id)) == 1
    assert provider.requests[-1].texts("result") == ["done"]
    assert provider.refusals == []


def test_events_arrive_while_the_run_is_live(fleet, world):
    run = fleet.client.submit("doer", "go", data=[["pay", {"before": "live"}]])
    events = run.events()
    start = next(event for event in events if event.type == "tool_use_start")
    assert run.packet() is None
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.05)

    world.open("live")
    rest = list(events)
    assert rest[-1].type == "done"
    assert list(run.events(after=start.cursor)) == rest


def test_many_runs_share_the_workers_and_each_effect_happens_once(fleet, world):
    steps = [["look", {}], ["put", {}], ["pay", {}]]

    async def submit_and_wait():
        async with AsyncClient(fleet.server.url, prefix=fleet.prefix) as client:
            runs = await asyncio.gather(
                *(client.submit("doer", "go", data=steps) for _ in range(60))
            )
            return await asyncio.gather(*(run.wait(timeout=60) for run in runs))

    packets = asyncio.run(submit_and_wait())
    ids = {packet.run_id for packet in packets}
    effects = [effect for effect in world.seen("effect") if effect["run_id"] in ids]
    assert {(packet.reason, packet.rounds) for packet in packets} == {("end_turn", 4)}
    assert len(effects) == len({effect["key"] for effect in effects}) == 180
    assert {effect["pid"] for effect in effects} == {w.popen.pid for w in fleet.workers}


def test_admission_keeps_the_backlog_in_the_store(fleet, world):
    held = [["look", {"before": "room"}]]
    runs = [fleet.client.submit("doer", "go", data=held) for _ in range(26)]
    until(lambda: fleet.metric("roundsman_slots_busy", queue="default") == 20)

    assert fleet.metric("roundsman_slots", queue="default") == 20
    assert fleet.metric("roundsman_runs_ready", queue="default") == 6
    assert fleet.server.redis.llen(f"{fleet.prefix}.rounds.default") == 0
    assert runs[-1].cancel()
    assert runs[-1].wait(timeout=30).reason == "user_cancel"
    world.open("room")
    assert {run.wait(timeout=30).reason for run in runs[:-1]} == {"end_turn"}
    assert world.seen("asked", runs[-1].id) == []


def test_a_timer_brings_a_waiting_run_back(fleet):
    run = fleet.client.submit("doer", "go", data=[["flaky", {}]])
    moves = [event.data["to"] for event in run.events() if event.type == "transition"]
    assert "waiting" in moves
    assert run.wait(timeout=0).actions[0].result == 2


def test_the_lifespan_is_entered_once_per_worker(fleet, world):
    pids = sorted(worker.popen.pid for worker in fleet.workers)
    packet = fleet.client.submit("doer", "go", data=[["deps", {}]]).wait(timeout=30)
    assert packet.actions[0].result["pid"] in pids
    assert sorted(entry["pid"] for entry in world.seen("entered")) == pids


def test_of_two_people_only_one_can_approve(fleet, world):
    run = fleet.client.submit("doer", "go", data=[["pay_reviewed", {}]])
    packet, together, answers = run.wait(timeout=30), threading.Barrier(4), []

    def approve():
        together.wait()
        try:
            answers.append(fleet.client.resolve(packet.id, "approve", by="on-call").resolution)
        except Rejected as error:
            answers.append(error.code)

    threads = [threading.Thread(target=approve) for _ in range(4)]
    for thread in threads:
        thread.start()
    assert run.wait(timeout=30, final=True).reason == "end_turn"
    for thread in threads:
        thread.join()
    assert sorted(answers) == ["approve", "handoff_closed", "handoff_closed", "handoff_closed"]
    assert len(world.seen("effect", run.id)) == 1


def test_an_unanswered_review_expires(fleet, world):
    run = fleet.client.submit(
        "doer", "go", data=[["pay_reviewed", {}]], limits={"review_ttl_s": 0.2}
    )
    packet = run.wait(timeout=30, final=True)
    assert (packet.reason, packet.resolution) == ("review_required", "expire")
    assert world.seen("began", run.id) == []


def test_metrics_count_each_ending_once_however_many_dispatchers_there_are(fleet):
    second = fleet.spawn("dispatcher", "--port", "0")
    ports = fleet.port, second.await_log("dispatcher ready")["port"]

    def totals():
        series = {"agent": "doer", "reason": "max_rounds"}
        return [
            fleet.metric("roundsman_runs_ended_total", *ports, **series),
            fleet.metric("roundsman_handoffs_open", *ports, **series),
            fleet.metric("roundsman_handoffs_resolved_total", *ports, resolution="close", **series),
        ]

    assert totals() == [0, 0, 0]
    run = fleet.client.submit("doer", "go", data=[["look", {}]], limits={"max_rounds": 1})
    packet = run.wait(timeout=30)
    assert totals() == [1, 1, 0]
    fleet.client.resolve(packet.id, "close", by="on-call")
    assert totals() == [1, 0, 1]
    until(lambda: [http_get(port, "/healthz")[0] for port in ports] == [200, 200])
    assert second.stop() == 0
