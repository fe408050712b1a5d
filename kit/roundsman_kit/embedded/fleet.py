"""Starts a dispatcher and a worker beside a command, watches them, and stops them."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from typing import IO, Any, Literal, TypeVar

from roundsman.core.errors import RoundsmanError, StoreUnavailable
from roundsman.runtime.listening import LOOPBACK
from roundsman.runtime.settings import DEFAULT_CONCURRENCY, Settings
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.store import server_is_running, using_store

T = TypeVar("T")
Report = Literal["loaded", "listening", "ready", "notice", "error"]

POLL_S = 0.2
EXIT_TIMEOUT_S = 10
"""How long a process gets to exit, on top of the worker's drain."""
MAX_LOG_BYTES = 10_000_000
RESTART_EXIT_CODE = os.EX_TEMPFAIL
"""The exit code of a worker that asks to be restarted, as when its threads are all stuck."""


class FleetFailed(RoundsmanError):
    """A process of the embedded fleet did not start, or died."""


@dataclass(frozen=True)
class FleetConfig:
    """What an embedded fleet serves, and where."""

    app: str
    agent: str | None = None
    """The only agent to serve. By default, all of the app's."""
    lasting: bool = False
    """Whether it serves until it is stopped, as `up` does. Then it logs to the terminal."""
    host: str = LOOPBACK
    port: int = 0
    concurrency: int = DEFAULT_CONCURRENCY
    threads: int | None = None


class _Process:
    """A child process, and the pipe on which it reports. It runs child.py."""

    def __init__(
        self, role: str, config: FleetConfig, settings: Settings, log: IO[bytes] | None
    ) -> None:
        self.role = role
        self.reports: dict[Report, str] = {}
        self.pipe, theirs = Pipe()
        with theirs:
            self.popen = subprocess.Popen(
                [sys.executable, "-Pum", "roundsman_kit.embedded.child", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the command, which stops things in order
            )
        self.pipe.send((role, config, settings))

    def read_reports(self) -> Iterator[tuple[Report, str]]:
        with suppress(EOFError, ConnectionError):
            while self.pipe.poll():
                yield self.pipe.recv()

    def go(self) -> None:
        with suppress(ConnectionError):  # its death is reported by the next check
            self.pipe.send("go")

    def kill(self) -> None:
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()


class EmbeddedFleet:
    """A worker and a dispatcher, as child processes of a command."""

    def __init__(
        self, config: FleetConfig, settings: Settings, notify: Callable[[str], None]
    ) -> None:
        self.home = Home(settings)
        self._config, self._settings, self._notify = config, settings, notify
        self._processes: list[_Process] = []

    @property
    def agents(self) -> str:
        return self._processes[0].reports["ready"]

    @property
    def port(self) -> int:
        return int(self._processes[1].reports["listening"])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the fleet, and stop it on exit.

        SIGTERM and SIGHUP now raise KeyboardInterrupt. If the caller does not catch that, the
        processes are killed without draining.
        """
        _interrupt_on_signals()
        with ExitStack() as store:
            try:
                self.home.create()
                for role in ("worker", "dispatcher"):
                    self._processes.append(self._spawn(role))
                worker, dispatcher = self._processes
                # Before the store, so that an error leaves no empty one behind.
                self._await(worker, "loaded")
                self._await(dispatcher, "loaded")
                store.enter_context(using_store(self._settings, create=True))
                for process in self._processes:
                    process.go()
                self._await(dispatcher, "listening")
                self._await(worker, "ready")
                yield
            except KeyboardInterrupt:
                self._kill()
                raise
            finally:
                self._stop()

    def supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """Run the coroutine, and raise if a part of the fleet dies before it is done."""

        async def watch() -> T:
            task = asyncio.ensure_future(work)
            while not task.done():
                self._check_processes()
                if not self._settings.redis_url and not server_is_running(self.home):
                    raise StoreUnavailable(f"The embedded store died. See {self.home.store_log}")
                await asyncio.wait([task], timeout=POLL_S)
            return task.result()

        return asyncio.run(watch())

    def _spawn(self, role: str) -> _Process:
        with ExitStack() as stack:
            log = None if self._config.lasting else stack.enter_context(self._open_log())
            return _Process(role, self._config, self._settings, log)

    def _replace(self, old: _Process) -> None:
        old.pipe.close()
        new = self._processes[self._processes.index(old)] = self._spawn(old.role)
        new.go()

    def _open_log(self) -> IO[bytes]:
        path = self.home.fleet_log
        path.touch(mode=0o600)
        if path.stat().st_size > MAX_LOG_BYTES:
            os.truncate(path, 0)
        return path.open("ab")

    def _await(self, process: _Process, report: Report) -> None:
        while report not in process.reports:
            time.sleep(0.01)
            self._check_processes()

    def _check_processes(self) -> None:
        for process in self._processes:
            code = process.popen.poll()  # first, so that its last report is read below
            for report, text in process.read_reports():
                process.reports[report] = text
                if report == "error":
                    raise FleetFailed(text)
                if report == "notice":
                    self._notify(text)
            if code == RESTART_EXIT_CODE and "ready" in process.reports:
                self._replace(process)
            elif code is not None:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                where = "" if self._config.lasting else f" See {self.home.fleet_log}"
                raise FleetFailed(f"The {process.role} {how}.{where}")

    def _stop(self) -> None:
        try:
            for process in self._processes:
                process.popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                for process in self._processes:
                    process.popen.wait(self._settings.drain_s + EXIT_TIMEOUT_S)
        finally:
            self._kill()

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()


def _interrupt_on_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
