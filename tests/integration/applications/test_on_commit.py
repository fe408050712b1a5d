"""`submit_on_commit` under pytest-django, in a process of its own, as Django is set up for good."""

import subprocess
import sys

from tests.support.processes import ROOT

HERE = "tests/integration/applications/on_commit"


def test_the_cases_pass_under_pytest_django():
    settings = f"{HERE}/settings".replace("/", ".")
    options = ["-q", "-o", "addopts=--import-mode=importlib", "-p", "no:cacheprovider"]
    command = [sys.executable, "-m", "pytest", *options, f"--ds={settings}", f"{HERE}/cases.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
