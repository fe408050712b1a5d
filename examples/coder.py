"""An agent that mends a failing test in a sandboxed clone, and pushes once a person approves.

    export CODER_REPOSITORY=$(python examples/coder.py)    # makes one to practise on
    roundsman run examples/coder.py coder "Fix the failing test."

CODER_REPOSITORY  an https URL, or a path
CODER_TOKEN       its token, if it needs one
CODER_MODEL       openai:NAME or anthropic:NAME; by default a script for the practice repository
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from roundsman import (
    Agent,
    Allow,
    Call,
    Deny,
    Limits,
    Progress,
    Repository,
    RunView,
    Sandbox,
    Say,
    Scripted,
    SetupError,
)

TEST = "python3 -B -m unittest"
CHECK = f'{TEST} && test -z "$(git status --porcelain)" && git rev-parse HEAD'
INSTRUCTIONS = f"""Fix the code, not the tests. Run the tests with: {TEST}
When they pass, commit, and run exactly this, which prints the commit: {CHECK}
Then push that commit to a new branch whose name begins with fix/."""

PRACTICE = {
    "prices.py": "def discounted(price, percent):\n    return price * percent / 100\n",
    "test_prices.py": """import unittest

from prices import discounted


class Prices(unittest.TestCase):
    def test_a_discount_is_taken_off(self):
        self.assertEqual(discounted(200, 10), 180)
""",
}


def checked_commits(run: RunView) -> list[str]:
    checks = (a for a in run.actions if a.arguments == {"command": CHECK} and a.result)
    return [a.result["output"].split()[-1] for a in checks if a.result.get("exit_code") == 0]


def policy(call: Call, run: RunView) -> Allow | Deny:
    """Nobody is asked about a push that should not be made anyway."""
    if call.tool != "git_push":
        return Allow()
    if not call.arguments["branch"].startswith("fix/"):
        return Deny("The branch's name must begin with fix/.")
    if call.arguments["commit"] not in checked_commits(run):
        return Deny(f"That commit has not passed: {CHECK}")
    return Allow()


def pushed(run: RunView) -> Progress:
    pushes = [a for a in run.actions if a.tool == "git_push" and a.status == "succeeded"]
    if pushes:
        return Progress(covered={"pushed": pushes[-1].arguments}, missing=[])
    return Progress(missing=["Push a commit that passes the tests."])


def practise(run: RunView) -> Call | Say:
    steps = [
        Call("shell", command=TEST),
        Call("read_file", path="prices.py"),
        Call("edit_file", path="prices.py", old="* percent", new="* (100 - percent)"),
        Call("shell", command=TEST),
        Call("shell", command="git commit -am 'Take the discount off the price' && git show"),
        Call("shell", command=CHECK),
        *(Call("git_push", branch="fix/discount", commit=each) for each in checked_commits(run)),
    ]
    return steps[run.rounds] if run.rounds < len(steps) else Say("I can do no more.")


def practice_repository() -> str:
    folder = tempfile.mkdtemp(prefix="coder-practice-")
    for name, text in PRACTICE.items():
        Path(folder, name).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=Practice", "-c", "user.email=practice@localhost"]
    for command in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Add discounts"]):
        subprocess.run([*git, *command], check=True)
    return folder


if __name__ == "__main__":
    print(practice_repository())
    sys.exit()

if not (url := os.environ.get("CODER_REPOSITORY")):
    raise SetupError("Set CODER_REPOSITORY. `python examples/coder.py` makes one to practise on.")

repository = Repository(url, token_env="CODER_TOKEN" if os.environ.get("CODER_TOKEN") else None)

coder = Agent(
    "coder",
    model=os.environ.get("CODER_MODEL") or Scripted(practise),
    instructions=INSTRUCTIONS,
    tools=[Sandbox(repository=repository)],
    limits=Limits(max_rounds=30, max_cost_usd=2, max_denials=2),
    policy=policy,
    done_when=pushed,
)
