import json

import pytest

from roundsman import Client, RoundsmanError, SetupError, StoreUnavailable
from roundsman.core.values import FORMAT
from roundsman.runtime.settings import Settings
from roundsman.store.keys import KEYS
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from tests.support.processes import free_port


def test_a_server_that_evicts_is_refused(own_server):
    store = Store.open(Settings(redis_url=own_server.url), blocking=True)
    run_blocking(store.server.check())
    own_server.redis.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(SetupError, match=r"allkeys-lru.*noeviction"):
        run_blocking(store.server.check())


def test_a_store_that_is_down_is_named_without_its_password():
    port = free_port()
    with pytest.raises(StoreUnavailable, match=f"127.0.0.1:{port}") as error:
        Client(f"redis://user:open-sesame@127.0.0.1:{port}").submit("a", "go")
    assert "sesame" not in str(error.value)


def test_a_finished_run_leaves_only_its_records_and_each_names_its_format(bench, server):
    run = bench.submit(idempotency_key="k")
    run.cancel()
    bench.tick()
    names = {key.decode().split(":")[1] for key in server.redis.keys(f"{bench.db.prefix}:*")}
    assert names <= {pattern.split(":")[0] for pattern in KEYS.values()}
    assert names.isdisjoint({"due", "queued", "admitted", "handoffs"})

    key = bench.db.key
    records = [fields[b"record"] for _, fields in server.redis.xrange(key("log", run.id))]
    records += [server.redis.get(key("packet", run.packet().id))]
    records += server.redis.hvals(key("manifests"))
    assert {json.loads(record)["format"] for record in records} == {FORMAT}
    assert int(server.redis.hget(key("run", run.id), "format")) == FORMAT


def test_a_newer_format_is_refused_by_name(bench, server):
    run = bench.submit()
    record = json.dumps({"format": FORMAT + 1, "shape": "new"}, separators=(",", ":"))
    server.redis.xadd(bench.db.key("log", run.id), {"record": record, "op": "x"}, id="2-0")
    with pytest.raises(RoundsmanError, match=f"format {FORMAT + 1}.*upgrade"):
        run.trace()


def test_an_ending_that_redis_loses_between_two_reads_is_not_a_missing_run(bench, server):
    run = bench.submit()
    run.cancel()
    bench.tick()
    server.redis.delete(bench.db.key("packet", run.packet().id))
    assert run.packet() is None
