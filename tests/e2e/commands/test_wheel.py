"""The package as a user gets it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.commands.shell import APP, Shell
from tests.support.processes import ROOT


def uv(*arguments):
    subprocess.run([Path(sys.executable).with_name("uv"), "--quiet", *arguments], check=True)


@pytest.mark.timeout(600)
def test_a_wheel_works_elsewhere_with_no_redis_on_path(tmp_path):
    venv = tmp_path / "venv"
    uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    uv("venv", "--python", sys.executable, venv)
    uv("pip", "install", "--python", venv, "-c", ROOT / "constraints.txt", f"{wheel}[embedded]")

    with Shell(tmp_path, program=[venv / "bin" / "roundsman"]) as shell:
        shell.env |= {"PATH": str(venv / "bin"), "PYTHONPATH": ""}
        demo, run = shell("demo"), shell("run", APP, "shop", "look pen")
    assert demo.returncode == 0, demo.stderr
    assert run.returncode == 0, run.stderr
    assert "spent $0.25" in run.stdout
    assert "Done: pen" in run.stdout
