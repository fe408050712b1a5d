import math

import pytest

from roundsman import Rejected
from tests.e2e.commands.shell import QuickShell, assert_one_line


def test_caps_are_set_on_a_new_store_and_listed_with_the_defaults_that_apply(tmp_path):
    with QuickShell(tmp_path) as shell:
        done = shell("tenant", "set", "*", "--monthly-usd", "2.50", "--max-queued", "100")
        assert done.stdout.split()[-8:] == ["*", "-", "-", "$2.50", "-", "none", "-", "100"], done
        acme = shell.json("tenant", "set", "acme", "--max-running", "3", "--max-queued", "none")
        assert acme == {
            "tenant": "acme",
            "monthly_usd": 2.5,
            "max_running": 3,
            "max_queued": None,
            "spent_usd": 0,
            "held_usd": 0,
            "running": 0,
            "queued": 0,
        }
        assert shell.json("tenant", "list")[1:] == [acme]
        assert_one_line(shell("tenant", "set", "acme", "--max-running", "many"), "max_running")


@pytest.mark.parametrize("cap", [-1, 1.5, math.nan, math.inf, "ten"])
def test_a_bad_cap_changes_nothing(stage, cap):
    with pytest.raises(Rejected, match="max_running must be a whole number"):
        stage.cap(monthly_usd=1, max_running=cap)
    assert stage.tenant().monthly_usd is None
