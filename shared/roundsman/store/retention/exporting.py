"""Takes a snapshot of a run, from Redis or from the archive."""

from functools import partial

from roundsman.core.errors import Rejected
from roundsman.core.log import Deltas, InboxMessage, LateResult, Record, Signal
from roundsman.core.state.run import Run
from roundsman.core.views.snapshot import IdempotencyKey, LogLine, RunCopy, Snapshot
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.redis.sockets import pairs
from roundsman.store.runs import LogItem
from roundsman.store.runs.journal import MAX_RACES, read_run
from roundsman.store.store import Store


async def take_snapshot(store: Store, run_id: str) -> Snapshot:
    runs = store.runs
    for _ in range(MAX_RACES):
        root = await runs.header(run_id)
        root.check_is_root()
        tree = await runs.tree(run_id)
        # A result that came after the run was archived is only in Redis.
        late = (store.db.key("late", id) for id in tree)
        if root.archived and root.at_rest and not await store.db.call("EXISTS", *late):
            return await store.retention.read_archived(root)
        copies = await store.each(partial(_copy, store), await runs.headers(tree))
        whole = [copy for copy in copies if copy]
        if len(whole) == len(tree) and tree == await runs.tree(run_id):
            return Snapshot(run_id=run_id, taken_at_ms=store.clock.now_ms(), runs=whole)
    raise Rejected("conflict", f"Run {run_id} keeps changing: try again.")


async def export_snapshot(store: Store, run_id: str) -> Snapshot:
    """A snapshot to export. It says whether workers are live, since the run may then move on."""
    snapshot, stats = await take_snapshot(store, run_id), await store.fleet.stats()
    return snapshot.model_copy(update={"source_went_on": bool(stats.workers)})


async def runs_below(store: Store, run: Run) -> dict[str, Run]:
    """Every descendant of a run, including its source's for the rounds that a fork copied."""

    async def from_child(child_id: str) -> dict[str, Run]:
        if not await store.runs.headers([child_id]):
            return {}
        child = (await read_run(store, child_id)).run
        return {child_id: child} | await runs_below(store, child)

    children = [action.child_id for action in run.ledger.actions if action.delegated]
    trees = await store.each(from_child, children)
    return {id: below for tree in trees for id, below in tree.items()}


async def _copy(store: Store, header: RunHeader) -> RunCopy | None:
    """The run as of its header. None if it read a message, or was erased, meanwhile."""
    call, key, id = store.db.call, store.db.key, header.id
    inbox = pairs(await call("HGETALL", key("inbox", id)))
    unread = [inbox.get(str(n + 1)) for n in range(header.messages_read, header.messages_sent)]
    items = [item async for item in store.runs.read_log(id) if item.version <= header.version]
    extras = await store.runs.extras(id)
    if None in unread or not items or not await store.runs.headers([id]):
        return None
    its_key = header.idempotency_digest
    job = its_key and await call("HGET", key("idempotency", its_key), "job")
    return RunCopy(
        lines=list(map(_parsed, items)),
        files=extras.files,
        late=[parse(LateResult, json) for json in sorted(extras.late.values())],
        unheard=[parse(InboxMessage, json).message for json in unread if json],
        signals={id: parse(Signal, json) for id, json in inbox.items() if id.startswith("signal:")},
        cancelled_by=header.cancelled_by,
        unheard_before_cancel=max(0, header.sent_before_cancel - header.messages_read),
        claim=IdempotencyKey(key=its_key, job=job) if its_key and job else None,
        sends={name[3:]: said for name, said in inbox.items() if name.startswith("op:")},
    )


def _parsed(item: LogItem) -> LogLine:
    return LogLine(
        version=item.version,
        position=item.position,
        record=parse(Record, item.text) if item.kind == "record" else None,
        deltas=parse(Deltas, item.text) if item.kind == "deltas" else None,
        child=item.text if item.kind == "child" else None,
    )
