"""Runs the load and the faults together, and gathers what there is to judge."""

import json
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from random import Random
from threading import Event

from roundsman import StoreUnavailable
from tests.chaos.audit import LEAKED, LOST, OVERSPENT, REPEATED, UNTRUE, audit, endings_in
from tests.chaos.batches import gather_batches, miscounts, overruns
from tests.chaos.billing import BillingProvider
from tests.chaos.faults import Member, Primary, Supervisor, plan_faults
from tests.chaos.jobs import FAR, caps_for, make_job, submit
from tests.chaos.leaks import SECRETS, leaks_in_files
from tests.chaos.on_call import answer_handoffs
from tests.chaos.outside import Outside
from tests.chaos.report import Report
from tests.chaos.schedules import TICKER, Firings
from tests.chaos.sentinels import SEARCHABLE, PlainSentinels
from tests.chaos.takeovers import time_takeovers
from tests.chaos.vendor import send_signals
from tests.support.processes import PATIENCE_S, Fleet, RedisServer

TICK_S = 0.1
LOOK_AHEAD = 3
SUBMITTERS = 8
OVERTIME_S = 120
"""On a busy machine processes are slow to come back, and faults must wait for a target."""
SETTLE_S = 120
"""How long after the last fault a run may take to end, before it counts as lost."""


def run_storm(folder, *, kinds, runs, faults, seconds, seed, **sizes):
    """One fleet, which is under Sentinel if `kinds` has failovers."""
    random, outside, began = Random(seed), Outside(folder), time.monotonic()
    jobs = [make_job(n, random, kinds, seconds * (1 - n / runs)) for n in range(runs)]
    batches = gather_batches(jobs)
    plan = plan_faults(faults, random, kinds)
    with ExitStack() as stack:
        provider = stack.enter_context(BillingProvider(outside, Random(seed)))
        if "failovers" in kinds:
            server = stack.enter_context(PlainSentinels(folder)).start()
            store = Primary(server)
        else:
            server = stack.enter_context(RedisServer(folder / "redis", *SEARCHABLE))
            store = Member("store", server)
        fleet = stack.enter_context(Fleet(server, folder, app="tests.chaos.app"))
        supervisor = _start(fleet, store, kinds, provider.url, **sizes)
        _set_caps(fleet, caps_for(jobs))
        firings = Firings(fleet.client)

        given_up = Event()
        people = stack.enter_context(ThreadPoolExecutor(SUBMITTERS + 2))
        stack.callback(given_up.set)
        on_call = people.submit(answer_handoffs, fleet.client, outside, given_up)
        vendor = people.submit(send_signals, fleet.client, given_up)
        submits = []
        for share in _strike_evenly(supervisor, plan, seconds, random):
            due = jobs[len(submits) : round(share * runs)]
            submits += [people.submit(submit, fleet.client, job, given_up) for job in due]
        _settle(supervisor, fleet, submits, firings)
        given_up.set()
        for work in (on_call, vendor, *submits):
            work.result()
        _stop_workers(supervisor)

        stored = [run for run in fleet.client.runs(limit=10**9) if run.agent != TICKER]
        histories = {run.id: fleet.history(run.id) for run in stored}
        tenants = json.loads(_command(fleet, "tenant", "list", "--json"))
        violations = audit(fleet, supervisor, outside, jobs, histories, tenants)
        violations[LOST] += firings.lost()
        violations[REPEATED] += firings.extra()
        for batch in batches:
            violations[OVERSPENT] += overruns(batch, outside)
            violations[UNTRUE] += miscounts(batch, fleet.client, histories)
        violations[LEAKED] += [*leaks_in_files(folder), *sorted(provider.leaks)]
        doers = [doer for job in jobs for doer in job.children or [job]]
        calls = [call for doer in doers for call in outside.seen("began", doer.key)]
        entries = [entry for history in histories.values() for entry in history]
        return Report(
            seconds=time.monotonic() - began,
            runs=len(histories),
            children=sum(run.parent_id is not None for run in stored),
            firings=len(firings.runs),
            calls=len(calls),
            far_calls=sum(call["far"] for call in calls),
            late_calls=sum(call["late_s"] > 0 for call in calls),
            model_requests=provider.counts,
            decisions=Counter(e["resolution"] for e in entries if e["kind"] == "resolved"),
            blows=supervisor.blows,
            planned_faults=len(plan),
            crashes=supervisor.crashes,
            endings=endings_in(histories.values()),
            violations=violations,
            takeovers=time_takeovers(histories, supervisor),
        )


def _start(fleet, store, kinds, provider_url, workers=4, far_workers=2, dispatchers=2):
    members = [
        Member("dispatcher", fleet.spawn("dispatcher", "--port", "0")) for _ in range(dispatchers)
    ]
    env = SECRETS | ({"PROVIDER_URL": provider_url} if "hosted" in kinds else {})
    for number, queue in enumerate(["default"] * workers + [FAR] * far_workers):
        is_old = "deploys" in kinds and queue == "default" and number % 2
        version = {"APP_VERSION": "old" if is_old else "new"}
        worker = fleet.spawn("worker", fleet.app, "--queues", queue, **env, **version)
        members.append(Member("worker", worker, queue))
    for member in members:
        member.process.await_log(f"{member.role} ready")
    supervisor = Supervisor([store, *members])
    supervisor.tend()
    return supervisor


def _command(fleet, *arguments):
    code, output = fleet.command(*arguments)
    assert code == 0, f"roundsman {' '.join(arguments)} exited with {code}"
    return output


def _set_caps(fleet, caps_by_tenant):
    for tenant, caps in caps_by_tenant.items():
        options = (f"--{name.replace('_', '-')}={cap}" for name, cap in caps.items())
        _command(fleet, "tenant", "set", tenant, *options)


def _strike_evenly(supervisor, plan, seconds, random):
    """Yields the share of the jobs that is due. Jobs wait when faults do, so the two overlap."""
    began, waiting, share = time.monotonic(), list(plan), 0
    while share < 1 and (elapsed := time.monotonic() - began) < seconds + OVERTIME_S:
        supervisor.tend()
        next_share = (len(plan) - len(waiting) + 1) / (len(plan) + 1)
        yield (share := min(elapsed / seconds, next_share))
        if share == next_share:
            for fault in waiting[:LOOK_AHEAD]:
                if supervisor.strike(fault, random):
                    waiting.remove(fault)
                    break
        time.sleep(TICK_S)
    yield 1


def _settle(supervisor, fleet, submits, firings):
    deadline = time.monotonic() + SETTLE_S
    while time.monotonic() < deadline:
        supervisor.tend()
        if ready := supervisor.all_up and all(submitted.done() for submitted in submits):
            with suppress(StoreUnavailable):
                has_stopped, runs = firings.stop(), fleet.client.runs(limit=10**9)
                if has_stopped and all(run.packet_id and not run.handoff_open for run in runs):
                    return
        time.sleep(10 * TICK_S if ready else TICK_S)


def _stop_workers(supervisor):
    """So that no straggling effect is missed."""
    workers = [worker.process for worker in supervisor.up("worker")]
    for worker in workers:
        worker.signal(signal.SIGTERM)
    for worker in workers:
        worker.popen.wait(2 * PATIENCE_S)
