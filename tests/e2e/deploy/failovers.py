"""What a failover under load loses: python -m tests.e2e.deploy.failovers [REPLICAS [HOW...]]"""

import itertools
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from roundsman import Client, Rejected
from roundsman.core.errors import StoreUnavailable
from tests.e2e.deploy.certificates import Certificates
from tests.e2e.deploy.servers import SERVICE, Sentinels
from tests.support.processes import Fleet, until
from tests.support.world import World

TURNS = [["pay", {"n": n}] for n in range(3)]
SUBMITTERS = 8
FROZEN_S = 4.5


def freeze_and_thaw(sentinels):
    old = sentinels.primary_address()
    sentinels.primary.signal(signal.SIGSTOP)
    time.sleep(FROZEN_S)
    until(lambda: sentinels.primary_address() != old, "a new primary")
    sentinels.primary.signal(signal.SIGCONT)


UPSETS = {
    "kill": lambda sentinels: sentinels.primary.kill(),
    "stop": lambda sentinels: sentinels.primary.stop(),
    "freeze": lambda sentinels: sentinels.primary.signal(signal.SIGSTOP),
    "thaw": freeze_and_thaw,
    "force": lambda sentinels: sentinels.ask("SENTINEL", "FAILOVER", SERVICE),
}


def fail_over(sentinels, fleet, how):
    """Upsets the primary while runs are under way, and counts what became of them."""
    with load(fleet) as accepted, newcomers(fleet) as more:
        until(lambda: len(accepted) > 5 * SUBMITTERS)
        old, began = sentinels.primary_address(), time.time()
        UPSETS[how](sentinels)
        until(lambda: sentinels.primary_address() != old, "a new primary")
        before = len(accepted)
        until(lambda: len(accepted) > before + 5 * SUBMITTERS, "runs on the new primary")
    accepted += map(fleet.client.run, more)

    world = World(fleet.folder)
    effects = [effect for effect in world.seen("effect") if effect["at"] > began - 1]
    times = sorted(effect["at"] for effect in effects)
    asked = Counter((ask["run_id"], ask["round"]) for ask in world.seen("asked"))
    return {
        "accepted": len(accepted),
        "endings": Counter(ending_of(run) for run in accepted),
        "effects repeated": len(effects) - len({effect["key"] for effect in effects}),
        "model calls repeated": asked.total() - len(asked),
        "pause_s": round(max(later - sooner for sooner, later in itertools.pairwise(times)), 1),
    }


@contextmanager
def load(fleet):
    """Keeps runs under way, and gives the list of those that were accepted."""
    accepted, stop, tickets = [], threading.Event(), itertools.count()

    def keep_submitting():
        while not stop.is_set():
            key = f"load-{next(tickets)}"
            accepted.append(run := patiently(fleet.submit, *TURNS, idempotency_key=key))
            ending_of(run)

    with ThreadPoolExecutor(SUBMITTERS) as threads:
        submitters = [threads.submit(keep_submitting) for _ in range(SUBMITTERS)]
        try:
            yield accepted
        finally:
            stop.set()
        for submitter in submitters:
            submitter.result()


@contextmanager
def newcomers(fleet):
    """Keeps submitting, each time from a client that has seen nothing yet. Gives the runs' ids."""
    accepted, stop = [], threading.Event()

    def submit():
        with suppress(StoreUnavailable), Client(fleet.server.url, prefix=fleet.prefix) as client:
            accepted.append(client.submit("doer", "go", data=TURNS[:1]).id)

    def keep_submitting():
        with ThreadPoolExecutor(64) as threads:
            submits = []
            while not stop.wait(0.2):
                submits.append(threads.submit(submit))
        for each in submits:
            each.result()

    with ThreadPoolExecutor(1) as thread:
        submitter = thread.submit(keep_submitting)
        try:
            yield accepted
        finally:
            stop.set()
        submitter.result()


def ending_of(run):
    try:
        return patiently(run.wait, timeout=60).reason
    except (Rejected, TimeoutError):
        return "lost"


def patiently(call, *arguments, **options):
    def attempt():
        with suppress(StoreUnavailable):
            return call(*arguments, **options)

    return until(attempt, "the store")


def main(replicas="2", *ways):
    for how in ways or UPSETS:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            sentinels = Sentinels(folder, Certificates(folder))
            with sentinels, Fleet(sentinels.start(int(replicas)), folder) as fleet:
                fleet.start()
                print(how, fail_over(sentinels, fleet, how), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
