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
News = Literal["loaded", "listening", "ready", "notice", "mistake"]

LOOK_EVERY_S = 0.2
EXIT_PATIENCE_S = 10
"""On top of the worker's drain."""
MAX_LOG_BYTES = 10_000_000
REPLACE_ME = os.EX_TEMPFAIL
"""The exit code of a worker that has drained because it is unfit, as when it is clogged."""


class FleetFailed(RoundsmanError):
    """A process of the embedded fleet did not start, or died."""


@dataclass(frozen=True)
class Plan:
    app: str
    agent: str | None = None
    """The only one to serve."""
    lasting: bool = False
    """Serves until it is stopped, and logs to the terminal instead of a file."""
    host: str = LOOPBACK
    port: int = 0
    concurrency: int = DEFAULT_CONCURRENCY
    threads: int | None = None


class _Process:
    def __init__(self, role: str, plan: Plan, settings: Settings, log: IO[bytes] | None) -> None:
        self.role = role
        self.said: dict[News, str] = {}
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
        self.pipe.send((role, plan, settings))

    def news(self) -> Iterator[tuple[News, str]]:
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


class Fleet:
    def __init__(self, plan: Plan, settings: Settings, notify: Callable[[str], None]) -> None:
        self.home = Home(settings)
        self._plan, self._settings, self._notify = plan, settings, notify
        self._processes: list[_Process] = []

    @property
    def agents(self) -> str:
        return self._processes[0].said["ready"]

    @property
    def port(self) -> int:
        return int(self._processes[1].said["listening"])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Ready for jobs. SIGTERM and SIGHUP now act as Ctrl-C; one that is not caught kills."""
        _interrupt_on_signals()
        with ExitStack() as store:
            try:
                self.home.create()
                for role in ("worker", "dispatcher"):
                    self._processes.append(self._spawn(role))
                worker, dispatcher = self._processes
                # Before the store, so that a mistake leaves no empty one behind.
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

    def watching(self, work: Coroutine[Any, Any, T]) -> T:
        """Do the work, unless a part of the fleet dies first."""

        async def watch() -> T:
            task = asyncio.ensure_future(work)
            while not task.done():
                self._check_processes()
                if not self._settings.redis_url and not server_is_running(self.home):
                    raise StoreUnavailable(f"The embedded store died. See {self.home.store_log}")
                await asyncio.wait([task], timeout=LOOK_EVERY_S)
            return task.result()

        return asyncio.run(watch())

    def _spawn(self, role: str) -> _Process:
        with ExitStack() as stack:
            log = None if self._plan.lasting else stack.enter_context(self._open_log())
            return _Process(role, self._plan, self._settings, log)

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

    def _await(self, process: _Process, news: News) -> None:
        while news not in process.said:
            time.sleep(0.01)
            self._check_processes()

    def _check_processes(self) -> None:
        for process in self._processes:
            code = process.popen.poll()  # before the news, so that its last words are in
            for news, text in process.news():
                process.said[news] = text
                if news == "mistake":
                    raise FleetFailed(text)
                if news == "notice":
                    self._notify(text)
            if code == REPLACE_ME and "ready" in process.said:
                self._replace(process)
            elif code is not None:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
                where = "" if self._plan.lasting else f" See {self.home.fleet_log}"
                raise FleetFailed(f"The {process.role} {how}.{where}")

    def _stop(self) -> None:
        try:
            for process in self._processes:
                process.popen.terminate()
            with suppress(subprocess.TimeoutExpired):
                for process in self._processes:
                    process.popen.wait(self._settings.drain_s + EXIT_PATIENCE_S)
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
