"""A dispatcher, two Celery workers and Redis, as separate processes, on a good day."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from roundsman import AsyncClient, Rejected
from tests.support.processes import Fleet, http_get, until
from tests.support.provider import PROTOCOLS, Answer, Call, Provider, Tokens
from tests.support.world import World

pytestmark = pytest.mark.xdist_group("running")

SHOP_KEY = "shop-3f9a61c07be2"


@pytest.fixture(scope="module")
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(scope="module")
def fleet(server, tmp_path_factory, provider):
    with Fleet(server, tmp_path_factory.mktemp("fleet")) as fleet:
        env = {"PROVIDER_URL": provider.url, "SHOP_API_KEY": SHOP_KEY}
        fleet.workers = fleet.start("--concurrency", "10", workers=2, **env)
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


def test_a_cancel_closes_a_stalled_model_request(fleet, provider):
    provider.play([Answer("Let me think", breaks="stall")])
    run = fleet.client.submit("anthropic", "go", limits={"max_seconds": 60})
    next(event for event in run.events() if event.type == "text_delta")
    assert run.cancel()
    packet = run.wait(timeout=30)
    assert provider.requests[-1].hung_up.wait(30)
    assert (packet.reason, packet.final) == ("user_cancel", True)
    assert packet.spend.usd > 0  # the provider bills what it began


def test_a_cancel_lets_a_write_finish_and_keeps_its_result(fleet, world):
    run = fleet.submit(["pay", {"after": "cancelled"}], ["pay", {"n": 2}])
    until(lambda: world.seen("effect", run.id))
    assert run.cancel()
    expires_ms = fleet.due_ms(run.id)
    until(lambda: fleet.due_ms(run.id) > expires_ms, "a renewal, which tells of the cancel")
    assert run.packet() is None

    world.open("cancelled")
    packet = run.wait(timeout=30)
    assert (packet.reason, packet.final) == ("user_cancel", True)
    assert [(action.status, action.result) for action in packet.actions] == [("succeeded", "done")]
    assert len(world.seen("began", run.id)) == 1


def test_by_default_there_are_threads_for_many_sync_calls_at_once(fleet, world):
    runs = [fleet.submit(["join_crowd", {"before": "threads"}, 16]) for _ in range(5)]
    until(lambda: sum(len(world.seen("began", run.id)) for run in runs) == 80)
    world.open("threads")
    most_in_a_default_executor = 32
    crowds = [action.result for run in runs for action in run.wait(timeout=30).actions]
    assert max(crowds) > most_in_a_default_executor


@pytest.mark.parametrize("call", [["leave", {"how": "sys.exit"}], ["leave_thread", {}]], ids=str)
def test_sys_exit_in_a_tool_fails_only_that_call(fleet, call):
    packet = fleet.submit(call).wait(timeout=30)
    assert (packet.reason, packet.actions[0].status) == ("end_turn", "failed")
    assert "SystemExit" in packet.actions[0].error
    assert all(worker.alive for worker in fleet.workers)


def test_one_client_can_wait_in_more_than_a_hundred_places(fleet, world):
    run = fleet.submit(["look", {"before": "waiters"}])

    async def wait_together():
        async with AsyncClient(fleet.server.url, prefix=fleet.prefix) as client:
            return await asyncio.gather(*(client.run(run.id).wait(60) for _ in range(120)))

    with ThreadPoolExecutor(121) as threads:
        blocking = [threads.submit(run.wait, 60) for _ in range(120)]
        awaiting = threads.submit(asyncio.run, wait_together())
        until(lambda: fleet.server.blocked_in("xread") >= 240)
        assert fleet.submit().wait(timeout=30).ok
        world.open("waiters")
    packets = [waiter.result() for waiter in blocking] + awaiting.result()
    assert [packet.reason for packet in packets] == ["end_turn"] * 240


@pytest.mark.long
def test_a_turn_may_have_more_calls_than_lua_can_unpack(fleet):
    packet = fleet.submit(["nap", {"seconds": 0}, 8200]).wait(timeout=120)
    assert (packet.reason, packet.rounds) == ("end_turn", 2)
    assert [action.result for action in packet.actions] == list(range(8200))
    assert fleet.metric("roundsman_takeovers_total") == 0


def test_a_secret_in_a_tools_exception_is_masked_in_the_workers_log(fleet):
    packet = fleet.submit(["quote_key", {}]).wait(timeout=30)
    logs = "".join(worker.log for worker in fleet.workers)
    assert "the shop refused [redacted]" in logs
    assert SHOP_KEY not in logs + packet.model_dump_json() + fleet.server.stored_text()
