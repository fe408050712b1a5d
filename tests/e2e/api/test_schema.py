"""Schemathesis, briefly. For a long search, set SCHEMATHESIS_EXAMPLES and SCHEMATHESIS_SEED."""

import os
import subprocess
import sys

from tests.e2e.api.service import LOOK, REVIEW

EXAMPLES = os.environ.get("SCHEMATHESIS_EXAMPLES")
SEED = os.environ.get("SCHEMATHESIS_SEED", "1")

# A job that fits the schema is still refused if, say, no worker serves its agent.
CONFIG = """
[checks.positive_data_acceptance]
expected-statuses = ["2xx", "403", "404", "409", "422"]

[checks.negative_data_rejection]
expected-statuses = ["400", "401", "403", "404", "405", "409", "415", "422"]

[dictionaries]
runs.values = {runs}
packets.values = {packets}
agents.values = ["doer"]

[[operations]]
include-tag = "runs"
parameters."path.id" = {{ dictionary = "runs", probability = 0.8 }}
parameters."body.agent" = {{ dictionary = "agents", probability = 0.8 }}

[[operations]]
include-tag = "handoffs"
parameters."path.id" = {{ dictionary = "packets", probability = 0.8 }}
"""


def test_schemathesis_finds_no_fault(service, acme, tmp_path):
    packets = [acme.ended(), acme.ended(REVIEW), acme.ended(LOOK, limits={"max_rounds": 1})]
    ids = {"runs": [p.run_id for p in packets], "packets": [p.id for p in packets]}
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(**ids))
    depth = ["--max-examples", EXAMPLES] if EXAMPLES else ["--max-examples=5", "--phases=fuzzing"]

    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"]
    options = ["--header", f"Authorization: Bearer {acme.secret}", "--seed", SEED, *depth]
    done = subprocess.run(
        [*command, *options, "--checks=all", "--suppress-health-check=all"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    assert "Traceback" not in service.dispatcher.log
