"""A virtual environment as a user makes one, which knows nothing of the checkout."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from tests.support.processes import PATIENCE_S, ROOT

UV = Path(sys.executable).with_name("uv")


def uv(*arguments, **env):
    done = subprocess.run([UV, *arguments], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Environment:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "venv" / "bin"
        uv("venv", "--python", sys.executable, self.bin.parent)

    def pip(self, *arguments):
        return uv("pip", *arguments, VIRTUAL_ENV=str(self.bin.parent))

    def install_oldest(self, wheel, *options):
        """The wheel's own requirements would not count as direct, so they are given apart."""
        self.pip("install", "--resolution=lowest-direct", "-r", ROOT / "pyproject.toml", *options)
        self.pip("install", wheel)

    def follow(self, advice):
        """Type the line that an error ends with."""
        program, pip, *arguments = shlex.split(advice.rpartition("un: ")[2])
        assert (program, pip) == ("uv", "pip"), advice
        self.pip(*arguments)

    @property
    def versions(self):
        listed = json.loads(self.pip("list", "--format=json"))
        return {each["name"]: each["version"] for each in listed}

    def run(self, program, *arguments, env=None):
        return subprocess.run(
            [self.bin / program, *arguments],
            cwd=self.folder,
            env=isolated(env or os.environ),
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
        )

    def python(self, *arguments, env=None):
        done = self.run("python", *arguments, env=env)
        assert done.returncode == 0, done.stderr
        return done.stdout


def isolated(env):
    return {k: v for k, v in env.items() if k not in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE")}
