"""Starts `roundsman` as a fork of a server that has imported it, which saves a second of CPU.

Each is a real process, with its own arguments, environment, signals and exit code. The tests of
commands, installs and benchmarks start theirs afresh, and so cover what this skips.
"""

import multiprocessing.connection
import os
import runpy
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

PRELOADED = [
    "pytest",  # multiprocessing imports the parent's main module in each child
    "roundsman_dispatcher.service",
    "roundsman_worker.celery.app",
    "roundsman_kit.northstar",
    "rich.progress",
    "typer",
]
READ_AT_START = ("PYTHON", "SSL_", "OTEL_", "LANG", "LC_", "TZ")
"""Variables that the interpreter or an import reads, so that a fork would miss a change."""

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(PRELOADED)
_lock = threading.Lock()  # multiprocessing can read an exit code only once


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


_ORIGINAL = _read_at_start(os.environ)


def can_fork(env):
    return _read_at_start(env) == _read_at_start(os.environ) == _ORIGINAL


class Fork:
    """The part of `Popen` that tests use, for a command of the form `python -m MODULE ...`."""

    def __init__(self, command, env, cwd, stdout, stderr, own_group=False):
        """`stdout` and `stderr` are the paths of files to append to."""
        self.args = list(map(str, command))
        terms = self.args, env, cwd, stdout, stderr, own_group
        self._process = _context.Process(target=_run, args=terms, daemon=True)
        with _lock:
            self._process.start()
        self.pid = self._process.pid
        while own_group and self.poll() is None and os.getpgid(self.pid) != self.pid:
            time.sleep(0.005)

    def poll(self):
        with _lock:
            return self._process.exitcode

    def wait(self, timeout=None):
        if not multiprocessing.connection.wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(command, env, cwd, timeout):
    """Run a command to its end. Return its exit code and its standard output."""
    with NamedTemporaryFile("r") as out, NamedTemporaryFile("r") as err:
        fork = Fork(command, env, cwd, out.name, err.name)
        try:
            return fork.wait(timeout), out.read()
        finally:
            fork.kill()
            sys.stderr.write(err.read())


def _run(command, env, cwd, stdout, stderr, own_group):
    if own_group:
        os.setpgid(0, 0)
    for descriptor, path in enumerate((os.devnull, stdout, stderr)):
        with Path(path).open("ab" if descriptor else "rb") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.orig_argv, sys.argv = command, command[2:]
    runpy.run_module(command[2], run_name="__main__", alter_sys=True)
