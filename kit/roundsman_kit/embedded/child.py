"""The worker or the dispatcher of the embedded fleet, as a child process of the command.

Its argument is its end of a pipe to the command. It reads its configuration, loads what it needs,
and waits to be told to start. If the pipe closes, the command has died, so it stops too.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from roundsman.core.errors import SetupError
from roundsman.runtime.listening import listen
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.apps import load_agents
from roundsman_kit.embedded.fleet import RESTART_EXIT_CODE, FleetConfig, Report
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.registrations import Registration, check_other_workers, registered
from roundsman_kit.embedded.store import using_store
from roundsman_kit.errors import USER_ERRORS, explain

ORPHAN_DRAIN_S = 10
EVERY_QUEUE = ["*"]


class Child:
    """This process's side of the pipe. `fleet._Process` is the other side."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._go = threading.Event()
        self.role: str
        self.config: FleetConfig
        self.settings: Settings
        self.role, self.config, self.settings = pipe.recv()
        threading.Thread(target=self._follow_parent, daemon=True).start()

    def tell(self, report: Report, text: str = "") -> None:
        with suppress(ConnectionError):
            self._pipe.send((report, text))

    def serve_dispatcher(self) -> int:
        from roundsman_dispatcher.service import run_dispatcher

        listen(
            self.config.host, self.config.port
        ).close()  # a taken port fails before anything starts
        self._await_go()
        with using_store(self.settings):
            run_dispatcher(
                self.settings,
                host=self.config.host,
                port=self.config.port,
                on_listening=lambda port: self.tell("listening", str(port)),
                fires_schedules=self.config.lasting,  # `run` is there for its own job only
            )
        return 0

    def serve_worker(self) -> int:
        config, settings = self.config, self.settings
        agents = load_agents(config.app, config.agent)

        from celery.signals import worker_ready

        from roundsman_worker.agents import AgentRegistry
        from roundsman_worker.celery.app import run_worker

        manifests = AgentRegistry(agents, settings, EVERY_QUEUE).manifests
        registration = Registration.of(manifests, lasting=config.lasting)
        self._await_go()
        with (
            using_store(settings),
            registered(registration, Home(settings), lambda text: self.tell("notice", text)),
        ):
            _check_broker(settings)
            if not config.lasting:
                store = Store.open(settings, blocking=True)
                check_other_workers(store, manifests, settings.lease_s)
                run_blocking(store.close())
            # Once the worker is ready, its manifests are in the store.
            names = ", ".join(registration.code)
            worker_ready.connect(lambda **_: self.tell("ready", names), weak=False)
            return run_worker(
                agents,
                settings,
                concurrency=config.concurrency,
                threads=config.threads,
                queues=EVERY_QUEUE,
                restart=lambda: os._exit(RESTART_EXIT_CODE),
            )

    def _await_go(self) -> None:
        self.tell("loaded")
        self._go.wait()

    def _follow_parent(self) -> None:
        with suppress(EOFError, ConnectionError):
            while True:
                self._pipe.recv()
                self._go.set()
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(ORPHAN_DRAIN_S)
        os.killpg(os.getpid(), signal.SIGKILL)


def _check_broker(settings: Settings) -> None:
    """Fail at once if the broker is down, since a worker would wait for it for ever."""
    from roundsman.runtime.broker import Broker
    from roundsman.runtime.messages import broker_url

    if settings.broker_url:
        with Broker.at(broker_url(settings)).connection() as broker:
            try:
                broker.connect()
            except Exception as error:  # each transport has errors of its own
                raise SetupError(f"Cannot use ROUNDSMAN_BROKER_URL: {error}") from None


def main(descriptor: int) -> int:
    os.set_inheritable(descriptor, False)
    child = Child(Connection(descriptor))
    try:
        return child.serve_worker() if child.role == "worker" else child.serve_dispatcher()
    except USER_ERRORS as error:
        child.tell("error", explain(error))
        return 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
