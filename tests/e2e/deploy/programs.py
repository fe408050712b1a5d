"""Finds the programs of these tests. `python -m tests.e2e.deploy.programs` installs two of them."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FROM_CONDA_FORGE = ["docker-compose", "kustomize"]
PREFIX = Path(sys.prefix, "conda-forge")
# The `rabbitmq-server` on Debian's PATH would switch to the system's user and folders.
FOLDERS = ["/usr/lib/rabbitmq/bin", str(PREFIX / "bin"), os.environ["PATH"], "/usr/sbin"]


def program(name):
    if found := shutil.which(name, path=os.pathsep.join(FOLDERS)):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")


def node_with(package, version):
    """An environment in which Node finds an npm package. Its first use installs the package."""
    folder = Path(sys.prefix, f"{package.strip('@').replace('/', '-')}-{version}")
    path = os.pathsep.join([str(Path(program("node")).parent), os.environ["PATH"]])  # for npm
    env = os.environ | {"PATH": path, "NODE_PATH": str(folder / "node_modules")}
    if not (installed := folder / "installed").exists():
        options = ["--no-save", "--no-package-lock", "--ignore-scripts", "--no-audit", "--no-fund"]
        command = [program("npm"), "install", "--prefix", folder, f"{package}@{version}"]
        subprocess.run([*command, *options], env=env, check=True)
        installed.touch()
    return env


async def install():
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], FROM_CONDA_FORGE, virtual_packages=machine)
    await rattler.install(records, PREFIX, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install())
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down right after them
