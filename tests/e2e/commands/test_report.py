import json

import pytest
import typer
from typer.testing import CliRunner

from roundsman import Rejected
from roundsman_kit.cli.commands import monitoring
from tests.support.processes import PATIENCE_S, Fleet

pytestmark = pytest.mark.xdist_group("report")

LOOK, REVIEW = ["look", {}], ["pay_reviewed", {}]


@pytest.fixture(scope="module")
def printed(server, tmp_path_factory):
    """What the command prints, once two tenants have used a fleet."""
    app = typer.Typer()
    app.command()(monitoring.report)
    with Fleet(server, tmp_path_factory.mktemp("report")) as fleet:
        fleet.start()
        fleet.submit(LOOK, LOOK, tenant="[bold]globex").wait(PATIENCE_S)
        for resolution in ("approve", "close"):
            run = fleet.submit(LOOK, REVIEW, tenant="acme")
            fleet.client.resolve(run.wait(PATIENCE_S).id, resolution, by="test")
            run.wait(PATIENCE_S)
    runner = CliRunner(env=fleet.env)
    return lambda *options: runner.invoke(app, options, catch_exceptions=False).stdout


@pytest.mark.long
def test_it_tells_endings_resolutions_and_spend(printed):
    assert [" ".join(line.split()) for line in printed().splitlines()] == [
        "TENANT AGENT REASON ENDINGS RESOLVED",
        "[bold]globex doer end_turn 1",
        "acme doer end_turn 1",
        "acme doer review_required 2 approve 1, close 1",
        "",
        "TENANT AGENT ROUNDS MODEL TOOL RETRY SPENT",
        "[bold]globex doer 3 $0.00 $0.02 $0.00 $0.02",
        "acme doer 5 $0.00 $0.02 $0.00 $0.02",
        "Total 8 $0.00 $0.04 $0.00 $0.04",
    ]


@pytest.mark.long
def test_json_has_a_row_for_each_tenant_and_agent_that_matches(printed):
    (row,) = json.loads(printed("--json", "--tenant", "acme", "--agent", "doer"))
    assert row["endings"] == {"end_turn": 1, "review_required": 2}
    assert row["resolutions"] == {"review_required": {"approve": 1, "close": 1}}
    assert row["usd"] == row["tool_usd"] == 0.02


@pytest.mark.parametrize("option", ["--tenant=nobody", "--agent=nobody", "--month=1999-01"])
@pytest.mark.long
def test_no_usage_is_no_error(printed, option):
    assert printed(option) == ""
    assert json.loads(printed(option, "--json")) == []


@pytest.mark.long
def test_a_bad_month_is_refused(printed):
    with pytest.raises(Rejected, match="not a month"):
        printed("--month", "december")
