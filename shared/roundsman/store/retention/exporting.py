"""Takes a snapshot of a run, wherever it is kept."""

from roundsman.core.errors import Rejected
from roundsman.core.log import Deltas, InboxMessage, LateResult, Record
from roundsman.core.state.run import Run
from roundsman.core.views.snapshot import IdempotencyKey, LogLine, RunCopy, Snapshot
from roundsman.store.formats import parse
from roundsman.store.redis.database import pairs
from roundsman.store.retention.importing import read_archived
from roundsman.store.runs import Runs, not_a_root
from roundsman.store.runs.header import LogItem, RunHeader
from roundsman.store.store import Store

MAX_RACES = 20


async def take_snapshot(runs: Runs, run_id: str) -> Snapshot:
    for _ in range(MAX_RACES):
        root = await runs.header(run_id)
        if root.parent_id:
            raise not_a_root(root)
        tree = await runs.tree(run_id)
        # A result that came after the run had left is only in Redis.
        late = (runs.db.key("late", id) for id in tree)
        if root.archived and root.at_rest and not await runs.db.connection.call("EXISTS", *late):
            return await read_archived(runs.db, root)
        copies = [await _copy(runs, header) for header in await runs.headers(tree)]
        whole = [copy for copy in copies if copy]
        if len(whole) == len(tree) and tree == await runs.tree(run_id):
            return Snapshot(run_id=run_id, taken_at_ms=runs.db.clock.now_ms(), runs=whole)
    raise Rejected("conflict", f"Run {run_id} keeps changing: try again.")


async def export_snapshot(store: Store, run_id: str) -> Snapshot:
    """Unlike a worker's own snapshot, nothing brings this one up to date before the next write."""
    snapshot, stats = await take_snapshot(store.runs, run_id), await store.fleet.stats()
    return snapshot.model_copy(update={"source_went_on": bool(stats.workers)})


async def _copy(runs: Runs, header: RunHeader) -> RunCopy | None:
    """As of the header's version. None if a message was heard, or the run left, meanwhile."""
    call, key = runs.db.connection.call, runs.db.key
    inbox = pairs(await call("HGETALL", key("inbox", header.id)))
    letters = [inbox.get(str(number)) for number in range(header.heard + 1, header.sent + 1)]
    lines = [line async for line in runs.lines(header.id) if line.version <= header.version]
    files, late = await runs.files(header.id), await call("HVALS", key("late", header.id))
    if None in letters or not await call("EXISTS", key("log", header.id)):
        return None
    claim = await call("HGET", key("run", header.id), "claim")
    job = claim and await call("HGET", key("idempotency", claim), "job")
    return RunCopy(
        lines=list(map(_parsed, lines)),
        files=files,
        late=[parse(LateResult, json) for json in sorted(late)],
        unheard=[parse(InboxMessage, letter).message for letter in letters if letter],
        cancelled_by=header.cancelled_by,
        unheard_before_cancel=max(0, header.sent_before_cancel - header.heard),
        claim=IdempotencyKey(key=claim, job=job) if job else None,
        sends={name[3:]: said for name, said in inbox.items() if name.startswith("op:")},
    )


def _parsed(line: LogItem) -> LogLine:
    return LogLine(
        version=line.version,
        position=line.position,
        record=parse(Record, line.text) if line.kind == "record" else None,
        deltas=parse(Deltas, line.text) if line.kind == "deltas" else None,
        child=line.text if line.kind == "child" else None,
    )


async def runs_below(runs: Runs, run: Run) -> dict[str, Run]:
    """All that worked for it. In the rounds that a fork kept, those are its source's."""
    found = {}
    for child_id in (action.child_id for action in run.ledger if action.delegated):
        if records := [parse(Record, line.text) async for line in runs.records(child_id)]:
            found[child_id] = child = Run.begin(records[0])
            child.replay(records)
            found |= await runs_below(runs, child)
    return found
