"""Real processes for tests: a Redis server, workers and dispatchers. All stay on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import redis
from prometheus_client.parser import text_string_to_metric_families

from roundsman import Client
from roundsman.store.content import Content
from roundsman.store.keys import key
from roundsman_kit.embedded.store import find_server
from tests.support.forks import Fork, can_fork, run_forked

ROOT = Path(__file__).parents[2]
ROUNDSMAN = (sys.executable, "-m", "roundsman_kit")
PATIENCE_S = 60
DEVELOPERS_OWN = ("ROUNDSMAN_", "OPENAI_", "ANTHROPIC_")


def until(condition, what="a condition", seconds=PATIENCE_S):
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_port():
    """A port that a server can bind, and that the system gives to nobody else for a minute.

    A connection is closed on it, which leaves it in TIME_WAIT. Servers set SO_REUSEADDR.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]


def http_get(port, path):
    """The status and the text."""
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


class Process:
    def __init__(self, command, log_path, env=None, own_group=False):
        self.command, self.log_path, self.env, self.own_group = command, log_path, env, own_group
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()

    def start(self):
        self.log_path.touch()
        self._log_start = self.log_path.stat().st_size
        self.popen = self._open()

    def _open(self):
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                cwd=ROOT,
                process_group=0 if self.own_group else None,
            )

    @property
    def alive(self):
        return self.popen.poll() is None

    @property
    def log(self):
        """What it has printed since it last started."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def logged(self, event):
        lines = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [line for line in lines if line["event"] == event]

    def await_log(self, event):
        until(lambda: self.logged(event) or not self.alive, event)
        assert self.logged(event), self.log
        return self.logged(event)[0]

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        if self.own_group and self.alive:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.popen.wait(PATIENCE_S)


class ForkedProcess(Process):
    def _open(self):
        return Fork(self.command, self.env, ROOT, self.log_path, self.log_path, self.own_group)


class RedisServer(Process):
    def __init__(self, folder, *options, fsync="always"):
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.redis = redis.Redis.from_url(self.url, protocol=2)
        command = [find_server(), "--bind", "127.0.0.1", "--port", str(self.port), "--dir", folder]
        durable = ["--save", "", "--appendonly", "yes", "--appendfsync", fsync]
        super().__init__([*command, *durable, *options], folder / "redis.log")

    def start(self):
        super().start()
        until(self._answers, "Redis")

    def now_ms(self):
        seconds, micros = self.redis.time()
        return seconds * 1000 + micros // 1000

    def blocked_in(self, command):
        """How many clients are waiting in that command."""
        return sum(c["cmd"] == command and "b" in c["flags"] for c in self.redis.client_list())

    def replicas_online(self):
        lines = self.redis.info("replication").values()
        return sum(isinstance(line, dict) and line["state"] == "online" for line in lines)

    def stored_text(self):
        """All that was ever written to it."""
        files = self.log_path.parent.glob("appendonlydir/*.aof")
        return "".join(file.read_text(errors="replace") for file in files)

    def _answers(self):
        assert self.alive, self.log
        try:
            return self.redis.ping()
        except redis.ConnectionError:
            return False


class Fleet:
    """Workers and dispatchers that share one prefix of a Redis server, and a folder."""

    forks = False
    """Whether its processes are forks, as under pytest. A benchmark starts them as users do."""

    def __init__(self, server, folder, app="tests.support.fleet_app", **settings):
        self.server, self.folder, self.app = server, folder, app
        self.prefix = f"test-{os.urandom(4).hex()}"
        self.client = Client(server.url, prefix=self.prefix)
        self.processes = []
        settings = {"redis_url": server.url, "prefix": self.prefix, "home": folder, **settings}
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(DEVELOPERS_OWN)}
        self.env |= {f"ROUNDSMAN_{k.upper()}": str(v) for k, v in settings.items()}
        self.env["WORLD"] = str(folder)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in self.processes:
            process.kill()
        self.client.close()

    def spawn(self, *arguments, own_group=False, **env):
        log_path = self.folder / f"{arguments[0]}-{len(self.processes)}.log"
        kind = ForkedProcess if self.forks and can_fork(self.env | env) else Process
        self.processes.append(kind([*ROUNDSMAN, *arguments], log_path, self.env | env, own_group))
        return self.processes[-1]

    def command(self, *arguments, **env):
        """Run a command to its end. Return its exit code and its standard output."""
        command = [*ROUNDSMAN, *arguments]
        options = {"env": self.env | env, "cwd": ROOT, "timeout": PATIENCE_S}
        if self.forks and can_fork(options["env"]):
            return run_forked(command, **options)
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, **options)
        return done.returncode, done.stdout

    def start(self, *options, workers=1, **env):
        """A dispatcher and some workers, side by side. Return the workers."""
        self.dispatcher = self.spawn("dispatcher", "--port", "0")
        started = [self.spawn("worker", self.app, *options, **env) for _ in range(workers)]
        self.port = self.dispatcher.await_log("dispatcher ready")["port"]
        for worker in started:
            worker.await_log("worker ready")
        return started

    def add_worker(self, *options, **env):
        worker = self.spawn("worker", self.app, *options, **env)
        worker.await_log("worker ready")
        return worker

    def submit(self, *turns, agent="doer", **options):
        return self.client.submit(agent, "go", data=list(turns), **options)

    def key(self, name, *ids):
        return key(self.prefix, name, *ids)

    def due_ms(self, run_id):
        """For a leased run, when its lease expires."""
        return self.server.redis.zscore(self.key("due"), run_id)

    def history(self, run_id, kind=None, server=None):
        """A run's log entries as they are stored, each with the store's time in `at_ms`."""
        reads = (server or self.server).redis.pipeline(
            transaction=False
        )  # a full store refuses one
        lines, packed = (
            reads.xrange(self.key("log", run_id)).get(self.key("packed", run_id)).execute()
        )
        texts = [fields[b"record"] for _, fields in lines if b"record" in fields]
        if packed:
            texts = [line.text for line in Content.unpack(packed).log if line.kind == "record"]
        records = map(json.loads, texts)
        entries = ({**entry, "at_ms": at_ms} for r in records for at_ms, entry in r["entries"])
        return [entry for entry in entries if kind in (None, entry["kind"])]

    def metric(self, name, *ports, **labels):
        """The sum over dispatchers and over the series that have these labels."""
        texts = [http_get(port, "/metrics")[1] for port in ports or [self.port]]
        families = [family for text in texts for family in text_string_to_metric_families(text)]
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )
