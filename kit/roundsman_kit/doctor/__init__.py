"""Checks what the promises rest on, and says how to mend whatever is wrong."""

from collections.abc import Iterator, Sequence

from redis import RedisError

from roundsman.core.errors import SetupError
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import finish
from roundsman.store.redis.endpoint import RedisEndpoint, address
from roundsman.store.store import Store
from roundsman_kit.apps import load_agents
from roundsman_kit.doctor.findings import Finding
from roundsman_kit.doctor.fleet import check_broker, check_fleet
from roundsman_kit.doctor.server import check_kind, check_safety
from roundsman_kit.embedded.store import using_store
from roundsman_kit.mistakes import MISTAKES, explain


def examine(settings: Settings, app: str | None = None) -> list[Finding]:
    findings: list[Finding] = []
    agents: list[str] = []
    if app is not None:
        agents, findings = _load(app)
    try:
        with using_store(settings):
            store = Store.open(settings, blocking=True)
            try:
                for finding in _examine_store(store, settings, agents):
                    findings.append(finding)  # one by one, to keep them if the store then fails
            finally:
                finish(store.close())
    except (*MISTAKES, RedisError) as error:
        mend = (
            "Check ROUNDSMAN_REDIS_URL, and that the server is up and lets this user run scripts."
        )
        findings.append(Finding("store", "problem", explain(error), mend))
    return findings


def _load(app: str) -> tuple[list[str], list[Finding]]:
    from roundsman_worker.agents import LoadedAgent  # slow to import

    mend = "A worker with this code and environment would not start: mend what is named here."
    try:
        agents = load_agents(app)
    except SetupError as error:
        return [], [Finding("app", "problem", explain(error), mend)]
    findings = []
    for agent in agents:
        try:
            model = LoadedAgent(agent).manifest.versions.model
            findings.append(Finding(f"load {agent.name}", "ok", f"It loads, with model {model}."))
        except SetupError as error:
            findings.append(Finding(f"load {agent.name}", "problem", explain(error), mend))
    return [agent.name for agent in agents], findings


def _examine_store(store: Store, settings: Settings, agents: Sequence[str]) -> Iterator[Finding]:
    info = finish(store.server.info())
    yield Finding("store", "ok", f"It answers at {address(settings.store_url)}.")
    endpoint = RedisEndpoint.parse(settings.store_url)
    essentials = list(check_kind(endpoint, info))
    yield from essentials
    is_usable = all(finding.status == "ok" for finding in essentials)
    if is_usable:
        yield from check_safety(store, settings, endpoint, info)
    yield check_broker(settings)
    if is_usable:
        yield from check_fleet(store, settings.prefix, agents)
