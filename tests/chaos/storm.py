"""Runs the load and the faults together, and gathers what there is to judge."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random
from threading import Event

from roundsman.settings import Settings
from roundsman.store.connection import finish
from roundsman.store.store import Store
from tests.chaos.audit import audit
from tests.chaos.faults import Member, Supervisor, plan_faults
from tests.chaos.jobs import FAR, billing_model, caps_for, make_job, submit
from tests.chaos.report import Report
from tests.chaos.takeovers import time_takeovers
from tests.support.processes import Fleet, RedisServer
from tests.support.provider import Provider
from tests.support.world import World

TICK_S = 0.05
LOOK_AHEAD = 3
OVERTIME_S = 120
"""On a busy machine processes are slow to come back, and faults must wait for a target."""
SETTLE_S = 90
"""How long after the last fault a run may take to end, before it counts as lost."""


def run_storm(folder, *, runs, faults, seconds, seed, workers=4, far_workers=2, dispatchers=2):
    random, world, began = Random(seed), World(folder), time.monotonic()
    jobs, plan = [make_job(number, random) for number in range(runs)], plan_faults(faults, random)
    with ExitStack() as stack:
        provider = stack.enter_context(Provider(billing_model(world)))
        server = stack.enter_context(RedisServer(folder / "redis"))
        fleet = stack.enter_context(Fleet(server, folder, app="tests.chaos.app"))
        store = Store.open(Settings(redis_url=server.url, prefix=fleet.prefix), blocking=True)
        stack.callback(lambda: finish(store.close()))
        for tenant, caps in caps_for(jobs).items():
            finish(store.tenants.set(tenant, **caps))
        queues = ["default"] * workers + [FAR] * far_workers
        supervisor = _start(fleet, queues, dispatchers, provider.url)

        given_up = Event()
        backend = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(given_up.set)
        submits = []
        for share in _strike_evenly(supervisor, plan, seconds, random):
            due = jobs[len(submits) : round(share * runs)]
            submits += [backend.submit(submit, fleet.client, job, given_up) for job in due]
        _settle(supervisor, fleet, submits[-1])
        given_up.set()
        for submitted in submits:
            submitted.result()

        for worker in supervisor.up("worker"):  # so that no straggling effect is missed
            worker.process.stop()
        stored = fleet.client.runs(limit=10**9)
        histories = {run.id: fleet.history(run.id) for run in stored}
        ports = [dispatcher.port for dispatcher in supervisor.up("dispatcher")]
        endings, violations = audit(fleet, store, ports, world, jobs, histories)
        return Report(
            seed=seed,
            seconds=time.monotonic() - began,
            runs=len(histories),
            children=sum(run.parent_id is not None for run in stored),
            calls=len(world.seen("began")),
            far_calls=sum(call["far"] for call in world.seen("began")),
            blows=supervisor.blows,
            planned_faults=faults,
            crashes=supervisor.crashes,
            endings=endings,
            violations=violations,
            takeovers=time_takeovers(histories, supervisor),
        )


def _start(fleet, queues, dispatchers, provider_url):
    members = [Member("store", fleet.server)]
    for _ in range(dispatchers):
        members.append(Member("dispatcher", fleet.spawn("dispatcher", "--port", "0")))
    for queue in queues:
        worker = fleet.spawn("worker", fleet.app, "--queues", queue, PROVIDER_URL=provider_url)
        members.append(Member("worker", worker, queue))
    for member in members[1:]:
        member.process.await_log(f"{member.role} ready")
    supervisor = Supervisor(members)
    supervisor.tend()
    return supervisor


def _strike_evenly(supervisor, plan, seconds, random):
    """Yields the share of the jobs that is due. Jobs wait when faults do, so the two overlap."""
    began, waiting = time.monotonic(), list(plan)
    while waiting and (elapsed := time.monotonic() - began) < seconds + OVERTIME_S:
        supervisor.tend()
        next_share = (len(plan) - len(waiting) + 1) / len(plan)
        yield min(elapsed / seconds, next_share)
        if elapsed / seconds >= next_share:
            fault = next(
                (fault for fault in waiting[:LOOK_AHEAD] if supervisor.targets(fault.role)), None
            )
            if fault:
                supervisor.strike(fault, random)
                waiting.remove(fault)
        time.sleep(TICK_S)
    yield 1


def _settle(supervisor, fleet, last_submit):
    deadline = time.monotonic() + SETTLE_S
    while time.monotonic() < deadline:
        supervisor.tend()
        ready = supervisor.all_up and last_submit.done()
        for packet in fleet.client.handoffs() if ready else ():
            if packet.parent_id:  # its parent waits for on-call
                fleet.client.resolve(packet.id, "close", by="on-call")
        if ready and all(run.packet_id for run in fleet.client.runs(limit=10**9)):
            return
        time.sleep(10 * TICK_S if ready else TICK_S)
