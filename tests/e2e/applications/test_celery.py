"""Beside an application's own Celery worker, on the same Redis database."""

import json
import socket
import subprocess
import sys

import pytest
from celery import Celery

from tests.support.processes import ROOT, Fleet, Process, RedisServer, free_port, http_get, until

pytestmark = pytest.mark.xdist_group("celery")

APP = "tests.e2e.applications.celery_shop"
CELERY = (sys.executable, "-m", "celery")
SECRET = "shop-key-0123456789abcdef"
APPS_NODE = "shop@here"


class Shop(Fleet):
    def call(self, *calls, **options):
        return self.submit(*calls, agent="shop", **options)

    def times_begun(self, order):
        notes = self.folder / "notes"
        return notes.read_text().split().count(order) if notes.exists() else 0

    def release(self, order):
        (self.folder / order).touch()

    def run_celery(self, name, *arguments):
        self.processes.append(Process([*CELERY, *arguments], self.folder / name, self.env, True))
        return self.processes[-1]

    def foreign_keys(self):
        """Every key that is not the fleet's, with its value."""
        keys = (k for k in self.server.redis.scan_iter() if not k.startswith(self.prefix.encode()))
        return {key: self.server.redis.dump(key) for key in keys}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its one worker sends events. The app's worker is not started yet."""
    folder = tmp_path_factory.mktemp("shop")
    with RedisServer(folder / "redis", fsync="no") as server, Shop(server, folder, APP) as shop:
        shop.env |= {"SHOP_REDIS": server.url, "SHOP_API_KEY": SECRET, "ROUNDSMAN_LEASE_S": "2"}
        shop.celery = Celery(broker=server.url, backend=server.url, set_as_current=False)
        shop.celery.send_task(f"{APP}.report", ["queued-first"], ignore_result=True)
        shop.keys_at_first = shop.foreign_keys()
        shop.dispatcher = shop.spawn("dispatcher", "--port", "0")
        shop.worker = shop.spawn("worker", APP, "--events")
        shop.plain_worker = shop.spawn("worker", APP)
        for worker in (shop.worker, shop.plain_worker):
            worker.await_log("worker ready")
        shop.node = f"roundsman.{shop.worker.popen.pid}@{socket.gethostname()}"
        until(server.redis.pubsub_numpat, "the worker to listen for commands")
        assert all(shop.call().wait(60).ok for _ in range(4))
        shop.keys_after_rounds = shop.foreign_keys()
        yield shop
        shop.celery.close()


@pytest.fixture(scope="module")
def busy_shop(shop):
    options = ("-n", APPS_NODE, "-c", "2", "-Q", "celery", "-l", "info")
    shop.apps_worker = shop.run_celery("app.log", "-A", APP, "worker", *options)
    until(lambda: shop.times_begun("queued-first"), "the app's worker")
    return shop


def only_action(run):
    packet = run.wait(60)
    (action,) = packet.actions
    return packet.reason, action


def waiting(run):
    return until(lambda: (info := run.info()).state == "waiting" and info.waits)[0]


def test_the_apps_keys_and_queue_are_untouched_with_and_without_events(shop):
    assert b"celery" in shop.keys_at_first
    assert shop.keys_after_rounds == shop.keys_at_first


def test_the_run_waits_with_no_slot_and_later_calls_wait_their_turn(busy_shop):
    shop = busy_shop
    run = shop.call(
        ["charge", {"order": "first", "how": "hold", "usd": "2.50"}], ["report", {"order": "next"}]
    )
    until(lambda: shop.times_begun("first"))
    wait = waiting(run)
    until(lambda: len(shop.history(run.id, "moved")) > 8, "some looks at the result")
    until(lambda: not shop.server.redis.scard(shop.key("admitted", "default")))
    assert (wait.kind, shop.times_begun("next")) == ("task", 0)
    shop.release("first")
    packet = run.wait(60)
    assert packet.ok
    assert packet.actions[0].result == {"usd": "5.00", "run": run.id}
    assert shop.celery.AsyncResult(wait.task_id).state == "SUCCESS"
    assert (shop.times_begun("first"), shop.times_begun("next")) == (1, 1)


OUTCOMES = [
    ("charge", "retry", "end_turn", "succeeded", 3, None),
    ("charge", "decline", "end_turn", "failed", 1, "The card was declined."),
    ("charge", "raise", "effect_unknown", "unknown", 1, "failed with ConnectionError."),
    ("charge_again", "raise", "effect_unknown", "unknown", 1, "failed with ConnectionError."),
    ("charge_checked", "raise", "end_turn", "succeeded", 1, None),
    ("charge", "die", "effect_unknown", "unknown", 1, "failed with WorkerLostError."),
    ("report", "raise", "end_turn", "failed", 1, "failed with ConnectionError."),
]


def test_how_a_task_ends_decides_the_call_by_its_effect(busy_shop):
    runs = [busy_shop.call([t, {"order": t + how, "how": how}]) for t, how, *_ in OUTCOMES]
    for run, (tool, how, *expected, error) in zip(runs, OUTCOMES, strict=True):
        reason, action = only_action(run)
        assert [reason, action.status, busy_shop.times_begun(tool + how)] == expected
        assert action.error.endswith(error) if error else action.error is None


def test_a_task_that_times_out_is_unknown_if_it_writes_and_failed_if_it_reads(busy_shop):
    tools = ("charge_quickly", "report_quickly")
    runs = [busy_shop.call([tool, {"order": "slow", "how": "hold"}]) for tool in tools]
    endings = [only_action(run) for run in runs]
    busy_shop.release("slow")
    assert [(reason, action.status, action.attempts) for reason, action in endings] == [
        ("effect_unknown", "unknown", 1),
        ("end_turn", "failed", 1),
    ]
    assert all("gave no result in 2 s" in action.error for _, action in endings)
    busy_shop.client.resolve(runs[0].packet().id, "settle", by="ann", happened=True)
    assert runs[0].wait(60).ok


def test_max_concurrency_counts_a_task_until_it_has_ended(busy_shop):
    shop = busy_shop
    first = shop.call(["charge_alone", {"order": "ahead", "how": "hold"}])
    waiting(first)
    second = shop.call(["charge_alone", {"order": "behind"}])

    def next_check():
        return shop.server.redis.zscore(shop.key("permits_due"), "charge_alone")

    first_check = until(next_check, "the second run to join the line")
    until(lambda: next_check() != first_check, "a sweep of the permits")
    assert shop.server.redis.zrange(shop.key("permit_line", "charge_alone"), 0, -1)
    assert shop.history(second.id, "attempted") == []
    shop.release("ahead")
    assert first.wait(60).ok and second.wait(60).ok


def test_a_run_that_is_in_line_behind_its_own_task_still_follows_it(busy_shop):
    run = busy_shop.call(*(["report_alone", {"order": order}] for order in ("one", "two")))
    assert [action.status for action in run.wait(60).actions] == ["succeeded"] * 2


def test_a_task_that_is_revoked_as_it_runs_is_not_sent_again(busy_shop):
    shop = busy_shop
    run = shop.call(["charge_unseen", {"order": "runs-on", "how": "hold"}])
    until(lambda: shop.times_begun("runs-on"))
    # As each of the app's other workers does when it hears of a revoke.
    shop.celery.backend.mark_as_revoked(waiting(run).task_id)
    until(lambda: run.packet() or shop.times_begun("runs-on") > 1)
    shop.release("runs-on")
    assert (only_action(run)[0], shop.times_begun("runs-on")) == ("effect_unknown", 1)


def test_a_task_is_not_sent_again_if_around_tool_fails_after_sending_it(busy_shop):
    run = busy_shop.call(["charge_unseen", {"order": "sent"}], tenant="commit-fails")
    reason, action = only_action(run)
    assert (reason, action.attempts, busy_shop.times_begun("sent")) == ("end_turn", 1, 1)


def test_a_result_is_masked_and_cut(busy_shop):
    limits = {"max_payload_bytes": 1000}
    run = busy_shop.call(["report", {"order": "long", "how": "long"}], limits=limits)
    _, action = only_action(run)
    assert action.status == "succeeded" and "xxx" in action.result and len(action.result) < 1100
    assert SECRET not in json.dumps(busy_shop.history(run.id))


def test_a_cancel_revokes_a_queued_task_and_lets_a_running_one_finish(busy_shop):
    shop = busy_shop
    runs = [
        shop.call(["later", {"order": "revoked"}]),
        shop.call(["charge", {"order": "running", "how": "hold"}]),
    ]
    queued, running = (shop.celery.AsyncResult(waiting(run).task_id) for run in runs)
    until(lambda: shop.times_begun("running"))
    for run in runs:
        run.cancel()
    for run in runs:
        reason, action = only_action(run)
        assert (reason, action.status, run.packet().final) == ("user_cancel", "unknown", False)
    shop.release("running")
    shop.celery.control.add_consumer("unserved", destination=[APPS_NODE])
    until(lambda: f"Discarding revoked task: {APP}.later[{queued.id}]" in shop.apps_worker.log)
    until(running.successful)
    assert shop.times_begun("revoked") == 0


def test_celery_inspect_ping_gets_both_workers(busy_shop):
    command = [*CELERY, "--broker", busy_shop.server.url, "inspect", "ping", "--json"]
    command += ["--destination", f"{busy_shop.node},{APPS_NODE}", "--timeout", "30"]
    replies = json.loads(subprocess.check_output(command, cwd=ROOT))
    assert replies == {busy_shop.node: {"ok": "pong"}, APPS_NODE: {"ok": "pong"}}
    assert "Traceback" not in busy_shop.apps_worker.log.partition("ready.")[0]


def test_flower_shows_the_worker_and_its_rounds(shop):
    port = free_port()
    shop.env["FLOWER_UNAUTHENTICATED_API"] = "true"
    options = ("--address=127.0.0.1", f"--port={port}")
    flower = shop.run_celery("flower.log", "--broker", shop.server.url, "flower", *options)
    until(lambda: "Connected to" in flower.log, "Flower")

    def api(path):
        return json.loads(http_get(port, f"/api/{path}")[1])

    def a_round():
        run = shop.call()
        run.wait(60)
        return [task for task in api("tasks?state=SUCCESS").values() if task["worker"] == shop.node]

    shop.plain_worker.stop()
    task = until(a_round)[0]
    assert task["name"] == "roundsman.round" and task["args"].startswith("['run_")
    assert until(lambda: api("workers?status=1").get(shop.node))
    seen = until(lambda: api(f"workers?refresh=1&workername={shop.node}")[shop.node])
    assert seen["registered"] == ["roundsman.round"]
    pages = ("/", f"/worker/{shop.node}", f"/task/{task['uuid']}")
    assert [http_get(port, page)[0] for page in pages] == [200] * 3
    flower.kill()


def test_remote_control_changes_nothing(shop):
    control, to_us = shop.celery.control, {"destination": [shop.node], "reply": True, "timeout": 30}
    queue = f"{shop.prefix}.rounds.default"
    shop.server.redis.publish("/0.celery.pidbox", "not a message")
    until(lambda: control.ping([shop.node]))
    replies = [
        control.revoke("any", terminate=True, **to_us),
        control.add_consumer("celery", **to_us),
        control.cancel_consumer(queue, **to_us),
        control.rate_limit("roundsman.round", "1/h", **to_us),
        control.pool_shrink(255, **to_us),
        control.shutdown(**to_us),
    ]
    assert all("takes no orders" in reply[0][shop.node]["error"] for reply in replies)
    assert shop.call().wait(60).ok and shop.worker.alive


@pytest.mark.parametrize(
    ("tool", "how", "expected"),
    [
        ("charge", "kill_sender_after", ("end_turn", "succeeded", 1)),
        ("charge_quickly", "kill_sender_before", ("effect_unknown", "unknown", 0)),
    ],
)
def test_a_worker_that_is_killed_as_it_sends_repeats_nothing(busy_shop, tool, how, expected):
    shop = busy_shop
    run = shop.call([tool, {"order": how, "how": how}])
    until(lambda: (shop.folder / how).exists(), "the kill")
    shop.spawn("worker", APP)
    reason, action = only_action(run)
    assert (reason, action.status, shop.times_begun(how)) == expected
    assert (action.attempts, len(shop.history(run.id, "taken_over"))) == (1, 1)
