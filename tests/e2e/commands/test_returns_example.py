"""examples/returns.py, on a real fleet."""

import subprocess
import sys

from tests.support.processes import PATIENCE_S, ROOT, Fleet

EXAMPLE = "examples/returns.py"


def test_a_batch_waits_is_found_again_and_is_followed_by_its_digest(server, tmp_path):
    with Fleet(server, tmp_path, app=EXAMPLE) as fleet:
        fleet.start()
        terms = {"env": fleet.env, "cwd": ROOT, "timeout": PATIENCE_S, "text": True}
        printed = subprocess.check_output([sys.executable, EXAMPLE], **terms)

    assert printed.splitlines()[2:] == [
        "Ticket 79: Which order do you mean?",
        "The batch spent $0.15.",
        "Ticket 77: A-77 is back, damaged.",
        "Ticket 78: A-78 is back, intact.",
        "Ticket 79: A-79 is back, intact.",
        "Good morning. All returns are dealt with.",
    ]
