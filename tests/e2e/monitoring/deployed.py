"""What deploy/ holds."""

import json

import yaml

from tests.support.processes import ROOT

RULES = ROOT / "deploy/prometheus"
ALERTS = yaml.safe_load((RULES / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/grafana/roundsman.json").read_text())["panels"]
