"""Redis with TLS and the manual's ACL, Sentinels and a cluster of those, and RabbitMQ."""

import os
import re
from contextlib import ExitStack
from urllib.parse import quote

import kombu
import redis

from tests.e2e.deploy.programs import program
from tests.support.processes import ROOT, Process, RedisServer, free_port, until

MANUAL = ROOT / "docs/how-to/deploying.md"
PASSWORD = "p@ss;w/rd:+ %7e"
LOGIN = f"roundsman:{quote(PASSWORD, safe='')}"
SERVICE, SENTINEL_PASSWORD = "fleet", "watchword-1"
SYNC_AT_ONCE = ("--repl-diskless-sync-delay", "0")


def documented_acl(prefix):
    """The arguments of the manual's `ACL SETUSER`."""
    (line,) = re.findall(r"^ACL SETUSER (.*)$", MANUAL.read_text(), re.MULTILINE)
    words = line.replace("~roundsman", f"~{prefix}").split()
    return [word.replace("PASSWORD", PASSWORD) for word in words]


def tls_settings(certificates, port):
    files = {"cert": certificates.cert, "key": certificates.key, "ca-cert": certificates.ca}
    settings = {f"tls-{name}-file": str(path) for name, path in files.items()}
    return settings | {"tls-port": str(port), "tls-replication": "yes", "tls-auth-clients": "no"}


class GuardedRedis(RedisServer):
    """`url` is the fleet's way in. The test's own, `redis`, has neither TLS nor limits."""

    def __init__(self, folder, certificates, *options):
        self.tls_port = free_port()
        settings = tls_settings(certificates, self.tls_port).items()
        tls = [word for name, value in settings for word in (f"--{name}", value)]
        super().__init__(folder, *tls, "--user", *documented_acl("test-*"), *options)
        self.url = f"rediss://{LOGIN}@127.0.0.1:{self.tls_port}/0?ssl_ca_certs={certificates.ca}"


class Sentinels(ExitStack):
    """A primary, its replicas and three Sentinels, set up as the manual says."""

    def __init__(self, folder, certificates):
        super().__init__()
        self._folder, self._certificates = folder, certificates
        self.servers, self.watchers, self._ports = [], [], [free_port() for _ in range(3)]
        hosts = ",".join(f"127.0.0.1:{port}" for port in self._ports)
        query = f"ssl_ca_certs={certificates.ca}&sentinel_password={SENTINEL_PASSWORD}"
        self.url = f"rediss+sentinel://{LOGIN}@{hosts}/{SERVICE}/0?{query}"

    def start(self, replicas=2):
        first = self._add_server()
        for _ in range(replicas):
            self._add_server("--replicaof", "127.0.0.1", str(first.tls_port))
        until(lambda: self.primary.replicas_online() == replicas)
        self.watchers = [self._add_sentinel(port) for port in self._ports]
        until(lambda: all(map(self._knows_the_others, self._ports)), "the Sentinels to meet")
        return self

    @property
    def primary(self):
        """Until a failover."""
        return self.servers[0]

    @property
    def redis(self):
        return self.primary.redis

    def primary_address(self):
        return self.ask("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)

    def ask(self, *command, port=None):
        url = f"rediss://:{SENTINEL_PASSWORD}@127.0.0.1:{port or self._ports[-1]}"
        with redis.Redis.from_url(url, protocol=2, ssl_ca_certs=self._certificates.ca) as sentinel:
            return sentinel.execute_command(*command)

    def _add_server(self, *options):
        folder = self._folder / f"redis-{len(self.servers)}"
        server = GuardedRedis(folder, self._certificates, *SYNC_AT_ONCE, *options)
        self.servers.append(self.enter_context(server))
        return server

    def _add_sentinel(self, port):
        lines = [
            *map(" ".join, tls_settings(self._certificates, port).items()),
            "port 0",
            "bind 127.0.0.1",
            f"dir {self._folder}",
            f"requirepass {SENTINEL_PASSWORD}",
            f"sentinel monitor {SERVICE} 127.0.0.1 {self.servers[0].tls_port} 2",
            f"sentinel down-after-milliseconds {SERVICE} 2000",
            f"sentinel failover-timeout {SERVICE} 3000",
        ]
        (path := self._folder / f"sentinel-{port}.conf").write_text("\n".join(lines))
        command = [self.servers[0].command[0], path, "--sentinel"]
        return self.enter_context(Process(command, path.with_suffix(".log")))

    def _knows_the_others(self, port):
        try:
            state = self.ask("SENTINEL MASTER", SERVICE, port=port)
        except redis.ConnectionError:
            return False
        return (state["num-other-sentinels"], state["num-slaves"]) == (2, len(self.servers) - 1)


class Cluster(ExitStack):
    """Three primaries. The URL names only the first."""

    def __init__(self, folder, certificates):
        super().__init__()
        self._folder, self._certificates, self.nodes = folder, certificates, []

    def start(self):
        for first, last in [(0, 5460), (5461, 10922), (10923, 16383)]:
            node = self._add_node()
            node.ask("ADDSLOTSRANGE", first, last)
        self.url = self.nodes[0].url.replace("rediss:", "rediss+cluster:")
        until(lambda: all("cluster_state:ok" in node.ask("INFO") for node in self.nodes))
        return self

    def primary_of(self, key):
        def holds(node):
            try:
                return node.alive and node.redis.exists(key) >= 0
            except redis.ResponseError:
                return False

        return until(lambda: next(filter(holds, self.nodes), None), "a primary")

    def add_replica(self, primary):
        replica = self._add_node()
        until(lambda: f"{primary.id} " in replica.ask("NODES"))
        replica.ask("REPLICATE", primary.id)
        until(primary.replicas_online)
        known = f"slave {primary.id}"
        until(lambda: all(known in node.ask("NODES") for node in self.nodes), "gossip")
        return replica

    def _add_node(self):
        node = _Node(self._folder / f"node-{len(self.nodes)}", self._certificates)
        self.enter_context(node).ask("SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for other in self.nodes:
            node.ask("MEET", "127.0.0.1", other.tls_port, other.bus_port)
        self.nodes.append(node)
        return node


class _Node(GuardedRedis):
    def __init__(self, folder, certificates):
        self.bus_port = free_port()
        options = ("--cluster-enabled", "yes", "--cluster-port", str(self.bus_port))
        options += ("--tls-cluster", "yes", "--cluster-node-timeout", "2000", *SYNC_AT_ONCE)
        super().__init__(folder, certificates, *options)
        (added,) = re.findall(r"run on a cluster \| `(.*?)`", MANUAL.read_text())
        rules = added.replace("roundsman", "test-*").replace("\\", "").split()
        self.redis.execute_command("ACL", "SETUSER", "roundsman", *rules)
        self.id = self.ask("MYID")

    def ask(self, *words):
        reply = self.redis.execute_command("CLUSTER", *words)
        return reply.decode() if isinstance(reply, bytes) else reply


class RabbitMQ(ExitStack):
    """A node with a port mapper of its own. It gives a consumer a second to acknowledge."""

    def __init__(self, folder, certificates):
        super().__init__()
        self._folder, self._certificates = folder, certificates
        self.port, self.tls_port = free_port(), free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}//"
        self.tls_url = f"amqps://guest:guest@127.0.0.1:{self.tls_port}//"

    def start(self):
        server = program("rabbitmq-server")
        folder, mapper_port = self._folder, str(free_port())
        mapper = [program("epmd"), "-address", "127.0.0.1", "-port", mapper_port]
        self.enter_context(Process(mapper, folder / "epmd.log"))
        settings = {
            "listeners.tcp.1": f"127.0.0.1:{self.port}",
            "listeners.ssl.1": f"127.0.0.1:{self.tls_port}",
            "ssl_options.certfile": self._certificates.cert,
            "ssl_options.keyfile": self._certificates.key,
            "consumer_timeout": 1000,
            "heartbeat": 2,
        }
        (folder / "rabbitmq.conf").write_text("".join(f"{k} = {v}\n" for k, v in settings.items()))
        (folder / "plugins").write_text("[].")
        erlang = [
            "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",  # no busy waiting
            "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "-rabbit channel_tick_interval 200",
        ]
        env = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "ERL_EPMD_PORT": mapper_port,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": folder / "absent",
            "RABBITMQ_CONFIG_FILE": folder / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": folder / "absent.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": folder / "plugins",
            "RABBITMQ_MNESIA_BASE": folder / "data",
            "RABBITMQ_LOG_BASE": folder,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": " ".join(erlang),
            "ERL_CRASH_DUMP_SECONDS": "0",
        }
        self.node = self.enter_context(Process([server], folder / "node.log", env, own_group=True))
        return self.await_node()

    def await_node(self):
        until(
            lambda: "Server startup complete" in self.node.log or not self.node.alive,
            "RabbitMQ",
            120,
        )
        assert self.node.alive, self.node.log
        return self

    def connect(self):
        return kombu.Connection(self.url)
