"""Every query in deploy/, on a real Prometheus that scrapes a live fleet."""

import math
import re

import httpx2
import pytest
import yaml

from tests.e2e.monitoring.deployed import ALERTS, PANELS, RULES
from tests.support.processes import Process, free_port, until

pytestmark = pytest.mark.xdist_group("monitoring")

VARIABLES = {"$job": "roundsman", "$__rate_interval": "5m", "$__range": "6h"}


@pytest.fixture(scope="module")
def query(prometheus_installed, fleet):
    config = yaml.safe_load((RULES / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(RULES / name) for name in config["rule_files"]]
    targets = [f"127.0.0.1:{port}" for port in fleet.ports]
    config["scrape_configs"][0]["static_configs"] = [{"targets": targets}]
    (fleet.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = [
        "prometheus",
        f"--config.file={fleet.folder}/prometheus.yml",
        f"--storage.tsdb.path={fleet.folder}/tsdb",
        f"--web.listen-address={address}",
    ]
    fleet.processes.append(prometheus := Process(command, fleet.folder / "prometheus.log"))
    until(lambda: "Server is ready" in prometheus.log, "Prometheus")

    with httpx2.Client(base_url=f"http://{address}/api/v1") as http:

        def query(expression):
            reply = http.get("/query", params={"query": expression}).json()
            assert reply["status"] == "success", (expression, reply)
            values = [float(series["value"][1]) for series in reply["data"]["result"]]
            return [value for value in values if not math.isnan(value)]

        until(lambda: query("fleet:roundsman_rounds_total"), "a scrape before any work")
        for agent in ("looker", "payer", *["stranded"] * 3):
            fleet.submit(agent=agent)
        yield query
    prometheus.kill()


def test_every_query_of_the_dashboard_has_data(query):
    expressions = [target["expr"] for panel in PANELS for target in panel.get("targets", [])]
    assert expressions
    for expression in expressions:
        filled = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], expression)
        until(lambda filled=filled: query(filled), filled, seconds=20)


def test_every_alert_has_data_to_judge(query):
    for alert in ALERTS:
        query(alert["expr"])
        inner = re.sub(r"^absent", "", alert["expr"])
        at_any_level = re.sub(r"(>=?|==) [\d.]+", "> -Inf", inner)
        until(lambda expression=at_any_level: query(expression), alert["alert"], seconds=20)


def test_real_trouble_raises_its_alerts_and_no_others(query):
    expected = "RoundsmanBreakerOpen|RoundsmanSinkFailing|RoundsmanOutboxStuck"
    until(lambda: query(f'count(ALERTS{{alertname=~"{expected}"}})') == [3], "the alerts")
    assert query(f'ALERTS{{alertname!~"{expected}", alertstate="firing"}}') == []
    assert query("sum(roundsman_reporter)") == [1]
    assert query("count(roundsman_reporter)") == [2]
