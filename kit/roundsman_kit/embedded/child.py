"""A process of the embedded fleet. Its argument is its end of a pipe to the command.

It reads its orders, loads what it needs, and waits for a go. When the pipe closes, the command is
dead, and it stops.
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
from roundsman.store.redis.connection import finish
from roundsman.store.store import Store
from roundsman_kit.apps import load_agents
from roundsman_kit.embedded.claims import Claim, check_other_workers, staked
from roundsman_kit.embedded.fleet import REPLACE_ME, News, Plan
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.store import using_store
from roundsman_kit.mistakes import MISTAKES, explain

ORPHAN_DRAIN_S = 10
EVERY_QUEUE = ["*"]


class Child:
    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._go = threading.Event()
        self.role: str
        self.plan: Plan
        self.settings: Settings
        self.role, self.plan, self.settings = pipe.recv()
        threading.Thread(target=self._follow_parent, daemon=True).start()

    def tell(self, news: News, text: str = "") -> None:
        with suppress(ConnectionError):
            self._pipe.send((news, text))

    def be_dispatcher(self) -> int:
        from roundsman_dispatcher.service import run_dispatcher

        listen(self.plan.host, self.plan.port).close()  # a taken port fails before anything starts
        self._await_go()
        with using_store(self.settings):
            run_dispatcher(
                self.settings,
                host=self.plan.host,
                port=self.plan.port,
                on_listening=lambda port: self.tell("listening", str(port)),
            )
        return 0

    def be_worker(self) -> int:
        plan, settings = self.plan, self.settings
        agents = load_agents(plan.app, plan.agent)

        from celery.signals import worker_ready

        from roundsman_worker.agents import AgentRegistry
        from roundsman_worker.celery.app import run_worker

        manifests = AgentRegistry(agents, settings, EVERY_QUEUE).manifests
        claim = Claim.of(manifests, lasting=plan.lasting)
        self._await_go()
        with (
            using_store(settings),
            staked(claim, Home(settings), lambda text: self.tell("notice", text)),
        ):
            _check_broker(settings)
            if not plan.lasting:
                store = Store.open(settings, blocking=True)
                check_other_workers(store, manifests, settings.lease_s)
                finish(store.close())
            # By then today's manifests are in the store.
            names = ", ".join(claim.code)
            worker_ready.connect(lambda **_: self.tell("ready", names), weak=False)
            return run_worker(
                agents,
                settings,
                concurrency=plan.concurrency,
                threads=plan.threads,
                queues=EVERY_QUEUE,
                restart=lambda: os._exit(REPLACE_ME),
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
    """A worker would wait for its broker for ever, and the command for the worker."""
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
        return child.be_worker() if child.role == "worker" else child.be_dispatcher()
    except MISTAKES as mistake:
        child.tell("mistake", explain(mistake))
        return 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
