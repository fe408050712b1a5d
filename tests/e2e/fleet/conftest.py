import pytest

from tests.support.processes import RedisServer, until


@pytest.fixture
def replica(own_server, tmp_path):
    own_server.redis.config_set("repl-diskless-sync-delay", 0)
    options = ("--replicaof", "127.0.0.1", str(own_server.port))
    with RedisServer(tmp_path / "replica", *options) as replica:
        until(lambda: replica.redis.info("replication")["master_link_status"] == "up")
        until(own_server.replicas_online)
        yield replica
