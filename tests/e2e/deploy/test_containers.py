"""What deploy/ would start in containers, started here on loopback instead."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import httpx2
import pytest
import redis
import yaml

from roundsman import Client
from roundsman.runtime.settings import Settings
from roundsman_kit.doctor import examine
from roundsman_kit.northstar.cases import CASES
from tests.e2e.deploy.programs import program
from tests.support.processes import ROOT, Process, free_port, http_get, until

DEPLOY = ROOT / "deploy"
DOCKERFILE = dict(re.findall(r"^([A-Z]+) (.*)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))
SECRETS = {"REDIS_PASSWORD": "a1" * 16, "ROUNDSMAN_SECRET_KEY": "b2" * 16, "GRAFANA_PASSWORD": "c3"}
ROLES = ("dispatcher", "worker")
PATH = os.pathsep.join([f"{sys.prefix}/bin", os.environ["PATH"]])


class Machine(ExitStack):
    """Stands in for containers: their hosts become loopback, and their ports and folders ours."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.ports = {port: free_port() for port in (6379, 8484, 8485, 9090)}
        self._own = {str(port): str(own) for port, own in self.ports.items()} | {
            "0.0.0.0": "127.0.0.1",
            "@redis:": "@127.0.0.1:",
            "dispatcher:": "127.0.0.1:",
            "/var/lib/roundsman": str(folder / "home"),
        }

    def localised(self, text):
        words = (rf"\b{word}\b" if word.isdigit() else re.escape(word) for word in self._own)
        return re.sub("|".join(words), lambda found: self._own[found[0]], text)

    def start(self, name, command, env):
        env = {"PATH": PATH} | {key: self.localised(value) for key, value in env.items()}
        return self.enter_context(Process(command, self.folder / f"{name}.log", env))

    def start_image(self, arguments, env):
        init, _, *entrypoint = json.loads(DOCKERFILE["ENTRYPOINT"])
        of_image = dict(pair.split("=") for pair in shlex.split(DOCKERFILE["ENV"]))
        assert (init, of_image.pop("PATH")) == ("tini", "/opt/roundsman/bin:$PATH")
        command = [*entrypoint, *map(self.localised, arguments)]
        return self.start(arguments[0], command, of_image | env)


@pytest.fixture
def machine(tmp_path):
    with Machine(tmp_path) as machine:
        yield machine


def output_of(*command, **env):
    return subprocess.run(command, env={"PATH": PATH, **env}, capture_output=True, text=True)


def compose(**env):
    files = ("--file", DEPLOY / "compose.yaml", "--env-file", os.devnull)
    return output_of(program("docker-compose"), *files, "config", "--format", "json", **env)


def submit_example(client):
    case = CASES[0]
    return client.submit("northstar", case.prompt, data=case.data)


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_password(missing):
    refusal = compose(**{name: value for name, value in SECRETS.items() if name != missing})
    assert refusal.returncode != 0
    assert missing in refusal.stderr


def test_the_compose_fleet_runs_a_job_and_survives_a_restore_from_backup(machine):
    services = json.loads(compose(**SECRETS).stdout)["services"]
    store, worker = services["redis"], services["worker"]
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in published} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service.get("volumes", [])]
    assert all((DEPLOY / mount["source"]).exists() for mount in mounts if mount["type"] == "bind")
    assert worker["stop_grace_period"] == "1m15s"
    assert float(worker["environment"]["ROUNDSMAN_DRAIN_S"]) <= 60

    cli, port = program("redis-cli"), str(machine.ports[6379])

    def start_redis(folder):
        here = ["--bind", "127.0.0.1", "--port", port, "--dir", folder]
        server = machine.start("redis", [*store["command"], *here], {})
        _, _, *check = store["healthcheck"]["test"]
        until(lambda: not output_of(cli, "-p", port, *check, **store["environment"]).returncode)
        return server

    server = start_redis(machine.folder)
    pair = [services["dispatcher"], worker]
    processes = [machine.start_image(each["command"], each["environment"]) for each in pair]
    for each in pair:
        check = [machine.localised(word) for word in each["healthcheck"]["test"][1:]]
        until(lambda check=check: not output_of(*check).returncode, "a health check")
    url = machine.localised(worker["environment"]["ROUNDSMAN_REDIS_URL"])
    client = machine.enter_context(Client(url))
    packet = submit_example(client).wait(timeout=30)
    assert packet.reason == "completed"
    assert [f for f in examine(Settings(redis_url=url)) if f.status == "problem"] == []

    assert processes[1].stop() == 0
    waiting = submit_example(client)
    with redis.Redis.from_url(url) as admin:
        admin.config_set("repl-diskless-sync-delay", 0)
    backup, empty = machine.folder / "backup.rdb", machine.folder / "restored"
    assert not output_of(cli, "-p", port, "--rdb", backup, **store["environment"]).returncode
    server.kill()
    empty.mkdir()
    shutil.copy(backup, empty / "appendonly.aof")
    start_redis(empty)
    processes[1].start()
    assert client.run(packet.run_id).wait(timeout=30) == packet
    assert waiting.wait(timeout=30).reason == "completed"


def test_the_pods_pass_their_probes_and_the_autoscaler_sees_their_load(machine, server):
    built = output_of(program("kustomize"), "build", DEPLOY / "kubernetes")
    assert (built.returncode, built.stderr) == (0, "")
    documents = list(yaml.safe_load_all(built.stdout))

    def the(kind, name=""):
        return next(d for d in documents if d["kind"] == kind and name in d["metadata"]["name"])

    settings, prefix = the("ConfigMap"), f"test-{os.urandom(4).hex()}"
    secret = {"ROUNDSMAN_REDIS_URL": server.url, "ROUNDSMAN_PREFIX": prefix}
    pods = [the("Deployment", role)["spec"]["template"]["spec"] for role in ROLES]
    assert pods[1]["terminationGracePeriodSeconds"] > int(settings["data"]["ROUNDSMAN_DRAIN_S"])
    assert DOCKERFILE["USER"] == "{0}:{0}".format(pods[1]["securityContext"]["fsGroup"])
    containers, processes = [pod["containers"][0] for pod in pods], []
    for each in containers:
        assert each["envFrom"][0]["configMapRef"]["name"] == settings["metadata"]["name"]
        arguments = [word.replace("$(APP)", settings["data"]["APP"]) for word in each["args"]]
        processes.append(machine.start_image(arguments, settings["data"] | secret))
    query = start_prometheus(machine)
    for each, process, role in zip(containers, processes, ROLES, strict=True):
        process.await_log(f"{role} ready")
        ports = {port["name"]: machine.ports[port["containerPort"]] for port in each["ports"]}
        for probe in (each[kind]["httpGet"] for kind in ("readinessProbe", "livenessProbe")):
            until(lambda at=(ports[probe["port"]], probe["path"]): http_get(*at)[0] == 200)

    (trigger,) = the("ScaledObject")["spec"]["triggers"]
    until(lambda: query(trigger["metadata"]["query"]) == ["0"], "an idle fleet's load")
    assert processes[1].stop() == 0
    with Client(server.url, prefix=prefix) as client:
        for _ in range(3):
            submit_example(client)
    until(lambda: query(trigger["metadata"]["query"]) == ["3"], "the backlog")


def start_prometheus(machine):
    config = machine.localised((DEPLOY / "prometheus/compose.yml").read_text())
    folder = shutil.copytree(DEPLOY / "prometheus", machine.folder / "prometheus")
    (folder / "compose.yml").write_text(config.replace("15s", "300ms"))
    address = f"127.0.0.1:{machine.ports[9090]}"
    options = [f"--config.file={folder}/compose.yml", f"--storage.tsdb.path={folder}/data"]
    command = [program("prometheus"), *options, f"--web.listen-address={address}"]
    prometheus = machine.start("prometheus", command, {})

    def query(expression):
        until(lambda: "Server is ready" in prometheus.log, "Prometheus")
        reply = httpx2.get(f"http://{address}/api/v1/query", params={"query": expression})
        return [series["value"][1] for series in reply.json()["data"]["result"]]

    return query
