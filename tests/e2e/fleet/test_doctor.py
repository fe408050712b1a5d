"""`roundsman doctor`, on a fleet that is sound and on each kind that is not."""

import json

import pytest

from roundsman.runtime.settings import Settings
from roundsman.store.redis import durability
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.doctor import examine
from tests.support.processes import Fleet, RedisServer, free_port, until

UNLOADABLE = """
from roundsman import Agent, Model, Price, Scripted

print("loading")
terms = {"price": Price(input=1, output=1), "context_window": 9000, "api_key_env": "SHOP_KEY"}
sound = Agent("sound", model=Scripted([]))
keyless = Agent("keyless", model=Model("openai:m", base_url="http://127.0.0.1:1/v1", **terms))
priceless = Agent("priceless", model=Model("openai:unheard-of", base_url="http://127.0.0.1:1/v1"))
"""
NO_FLEET = {"dispatcher", "workers"}


def found(status, url, **settings):
    findings = examine(Settings(redis_url=url, **settings))
    assert all(finding.fix for finding in findings if finding.status != "ok")
    return {f.check: f"{f.detail} {f.fix}" for f in findings if f.status == status}


def test_a_sound_fleet_passes_until_its_worker_leaves(own_server, tmp_path):
    with Fleet(own_server, tmp_path) as fleet:
        (worker,) = fleet.start()
        until(lambda: not found("problem", own_server.url, prefix=fleet.prefix))
        status, printed = fleet.command("doctor", fleet.app)
        assert (status, printed.splitlines()[-1]) == (0, "Nothing is wrong.")

        assert worker.stop() == 0
        fleet.submit()
        until(lambda: fleet.metric("roundsman_slots") == 0)
        problems = found("problem", own_server.url, prefix=fleet.prefix)
        assert problems.keys() == {"workers", "agent doer", "queue default"}
        assert "--queues default" in problems["queue default"]

        fleet.add_worker(AGENT_NAME="other", AGENT_QUEUE="elsewhere")
        expected = {"agent doer", "queue default"}
        until(lambda: found("problem", own_server.url, prefix=fleet.prefix).keys() == expected)


def test_single_sign_on_is_checked_once_it_is_set(own_server):
    issuer = {"oidc_issuer": f"http://127.0.0.1:{free_port()}"}
    assert "also needs" in found("problem", own_server.url, **issuer)["sign-on"]
    rest = {"oidc_client_id": "a", "oidc_client_secret": "hunter2", "oidc_roles": "sre=admin"}
    rest |= {"oidc_all_tenants": "*", "public_url": "https://agents.shop.example"}
    assert "cannot be reached" in found("problem", own_server.url, **issuer, **rest)["sign-on"]


def test_agents_that_cannot_load_are_named_in_json(own_server, tmp_path):
    (app := tmp_path / "unloadable.py").write_text(UNLOADABLE)
    with Fleet(own_server, tmp_path) as fleet:
        status, printed = fleet.command("doctor", app, "--json")
    report = json.loads(printed)
    findings = {finding["check"]: finding for finding in report["findings"]}
    assert (status, report["ok"], findings["load sound"]["status"]) == (1, False, "ok")
    assert "set SHOP_KEY" in findings["load keyless"]["detail"]
    assert "price" in findings["load priceless"]["detail"].removeprefix("Agent priceless")
    assert "No worker has registered" in findings["agent sound"]["detail"]


@pytest.mark.parametrize(
    "setting, value, check, fix",
    [
        ("maxmemory-policy", "volatile-lru", "eviction", "maxmemory-policy noeviction"),
        ("appendonly", "no", "appendonly", "appendonly yes"),
        ("appendfsync", "everysec", "appendfsync", "appendfsync always"),
        ("maxmemory", "1", "memory", "Raise maxmemory"),
    ],
)
def test_a_setting_that_breaks_a_promise_comes_with_its_fix(own_server, setting, value, check, fix):
    own_server.redis.config_set(setting, value)
    problems = found("problem", own_server.url)
    assert problems.keys() == {check, *NO_FLEET}
    assert fix in problems[check]


@pytest.mark.parametrize("percent, is_full", [(75, False), (85, True)])
def test_memory_is_a_problem_from_where_submits_are_refused(own_server, percent, is_full):
    own_server.redis.setrange("ballast", 30_000_000, "x")
    used = own_server.redis.info("memory")["used_memory"]
    own_server.redis.config_set("maxmemory", used * 100 // percent)
    assert ("memory" in found("problem", own_server.url)) == is_full


@pytest.mark.parametrize(
    "options",
    [
        ("--rename-command", "CONFIG", ""),
        ("--user", *["default", "on", "nopass", "~*", "&*", "+@all", "-config"]),
    ],
    ids=["removed", "denied"],
)
def test_a_server_without_config_gets_a_note(tmp_path, options):
    with RedisServer(tmp_path, *options) as hosted:
        assert found("problem", hosted.url).keys() == NO_FLEET
        assert "CONFIG" in found("note", hosted.url)["appendfsync"]


def test_what_a_server_does_not_say_is_a_problem_unless_the_settings_vouch_for_it(own_server):
    own_server.redis.execute_command("ACL SETUSER default -info")
    problems = found("problem", own_server.url)
    assert problems.keys() == {"appendonly", "eviction", *NO_FLEET}
    assert "+info" in problems["appendonly"]
    assert found("problem", own_server.url, assume_durable=True).keys() == NO_FLEET
    notes = found("note", own_server.url, assume_durable=True)
    assert notes.keys() == {"appendonly", "eviction", "memory", "replicas"}


def test_a_replica_is_counted_is_no_store_itself_and_is_missed(own_server, replica, monkeypatch):
    until(lambda: "1 of 1" in found("ok", own_server.url).get("replicas", ""))
    assert found("problem", replica.url).keys() == {"role"}
    assert "waits for 0" in found("problem", own_server.url, replicas=0)["replicas"]
    replica.kill()
    monkeypatch.setattr(durability, "TIMEOUT_S", 0)
    assert "ROUNDSMAN_REPLICAS" in found("problem", own_server.url)["replicas"]


def test_an_open_breaker_a_failing_receiver_and_a_stuck_worker_are_problems(own_server):
    store = Store.open(Settings(redis_url=own_server.url), blocking=True)
    own_server.redis.hset(store.db.key("breakers"), "g", "openai:down")
    own_server.redis.hset(store.db.key("breaker", "g"), "open_until", own_server.now_ms() + 60_000)
    own_server.redis.sadd(store.db.key("sinks"), "s")
    failing = {"label": "shop", "failing_since": 1, "error": "HTTP 500"}
    own_server.redis.hset(store.db.key("sink", "s"), mapping=failing)
    offer = {"lease_ms": 60_000, "queues": ["default"], "agents": ["doer"], "slots": 0}
    run_blocking(store.fleet.heartbeat("stuck", leases={}, **offer))
    problems = found("problem", own_server.url)
    assert problems.keys() == {"breakers", "on_end shop", "worker stuck", *NO_FLEET}
    assert "openai:down" in problems["breakers"]


def test_a_store_or_broker_that_is_down_is_named_without_its_password(own_server):
    port = free_port()
    down = f"redis://:open-sesame@127.0.0.1:{port}"
    store, broker = found("problem", down), found("problem", own_server.url, broker_url=down)
    assert (store.keys(), broker.keys()) == ({"store"}, {"broker", *NO_FLEET})
    for told in (store["store"], broker["broker"]):
        assert str(port) in told
        assert "sesame" not in told


def test_it_makes_no_store_where_there_is_none(tmp_path):
    home = tmp_path / "home"
    assert "roundsman up" in found("problem", None, home=home)["store"]
    assert not home.exists()
