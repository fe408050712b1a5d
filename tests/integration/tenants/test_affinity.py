"""A run stays on the worker that has its log, unless that worker has more than its share."""

from collections import Counter, defaultdict

from tests.support.stage import agent, chore, working


def workers_by_run(work):
    found = defaultdict(list)
    for context, worker in zip(work.begun, work.workers, strict=True):
        found[context.run_id].append(worker)
    return found


def test_a_run_stays_on_one_of_several_workers(stage):
    work = chore()
    doer = agent("doer", working(*[1] * 10), work)
    stage.serve(doer, workers=4)
    for run in [stage.submit(doer) for _ in range(4)]:
        assert stage.wait(run).ok

    assert [len(set(workers)) for workers in workers_by_run(work).values()] == [1] * 4


def test_a_new_worker_gets_its_share_of_the_runs_under_way(stage):
    work = chore()
    doer = agent("doer", working(*[3] * 8), work)
    stage.serve(doer, slots=200)
    runs = [stage.submit(doer) for _ in range(120)]
    stage.pass_time(2)
    stage.serve(doer, slots=200)
    for run in runs:
        assert stage.wait(run).ok

    last_rounds = Counter(workers[-1] for workers in workers_by_run(work).values())
    assert len(last_rounds) == 2
    assert min(last_rounds.values()) >= 20


def test_a_draining_worker_passes_its_runs_on_at_once(stage):
    work = chore()
    doer = agent("doer", working(1, 1, 1), work)
    stage.serve(doer)
    run = stage.submit(doer)
    stage.until(lambda: work.begun, every_s=0.1)
    (first,) = stage.cluster.workers
    stage.serve(doer)
    first.call_soon(first.on_sigterm)

    assert stage.wait(run).ok
    assert work.workers[0] != work.workers[1]
    assert work.times[1] - work.times[0] < 1.5
