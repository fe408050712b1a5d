import re
import subprocess

import pytest
import yaml

from roundsman.core.log.states import REASONS
from tests.e2e.monitoring.deployed import ALERTS, RULES
from tests.support.processes import ROOT


def anchors(page):
    return {title.lower() for title in re.findall(r"^#+ (.+)", (ROOT / page).read_text(), re.M)}


@pytest.mark.parametrize("command", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool_is_content(prometheus_installed, command):
    done = subprocess.run(["promtool", *command.split()], cwd=RULES, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_is_tested_both_firing_and_quiet():
    tests = yaml.safe_load((RULES / "alerts_test.yml").read_text())["tests"]
    cases = [case for test in tests for case in test.get("alert_rule_test", [])]
    tested = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert tested == {(alert["alert"], fires) for alert in ALERTS for fires in (True, False)}


def test_every_alert_links_to_its_own_section_of_the_runbook():
    for alert in ALERTS:
        page, anchor = alert["annotations"]["runbook_url"].split("#")
        assert anchor == alert["alert"].lower()
        assert anchor in anchors(page)


def test_every_reason_has_a_section_in_the_runbook():
    assert set(REASONS) <= anchors("docs/runbook.md")
