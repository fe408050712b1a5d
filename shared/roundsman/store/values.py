"""Reads one value of a run whole, by its name. It never reads the run's other results."""

import re
from collections.abc import AsyncIterator

from roundsman.core.errors import Rejected
from roundsman.core.log import CallFinished, Deltas, Entry, LateResult, Piece, Record, RunEnded
from roundsman.core.state.run import Run
from roundsman.core.values import Json, digest
from roundsman.core.views.values import Value, streamed_text, values_in
from roundsman.store.formats import parse
from roundsman.store.runs import Runs

DELTAS_AT_ONCE = 64

_NUMBER = re.compile(r"0|[1-9][0-9]{0,11}")


async def read_value(runs: Runs, run_id: str, name: str) -> Value:
    try:
        return await _read(runs, run_id, str(name))
    except LookupError:
        raise Rejected(
            "no_such_value",
            f"Run {run_id} has no value {name!r:.100}. Its trace names those that it has, "
            "such as prompt, data, answer or 1-1.result.",
        ) from None


async def read_streamed(runs: Runs, run_id: str, version: int) -> str:
    """The model's text that was streamed after that version of the run."""
    pieces: list[Piece] = []
    async for item in runs.read_log(run_id, f"{version}-1", DELTAS_AT_ONCE, outline=True):
        if item.version > version:
            break
        if item.kind == "deltas":
            pieces += parse(Deltas, item.text).pieces
    return streamed_text(pieces)


async def _read(runs: Runs, run_id: str, name: str) -> Value:
    content: Json
    match [int(part) if _NUMBER.fullmatch(part) else part for part in name.split(".", 2)]:
        case ["prompt" | "data" | "history"]:
            content = (await runs.job(run_id)).model_dump(mode="json", include={name})[name]
        case ["answer"]:
            content = (await _replayed(runs, run_id)).progress.output
        case ["answer", int(ending)]:
            content = (await _replayed(runs, run_id, ending)).progress.output
        case ["evidence", int(ending), item]:
            covered = (await _replayed(runs, run_id, ending)).progress.covered
            content = {digest(each): covered[each] for each in covered}[str(item)]
        case ["unread", int(number)] if number:
            if number <= (read := (await runs.header(run_id)).messages_read):
                raise LookupError  # it is in the trace by now
            content = (await runs.inbox(run_id, read)).messages[number - read - 1].text
        case [int(version), "streamed"]:
            if not (content := await read_streamed(runs, run_id, version)):
                raise LookupError
        case [int(version), int(index), str(key)]:
            return _value_in(await _entry_at(runs, run_id, version, index), key, name)
        case [str(action_id), "arguments" | "error" | "preview" as field]:
            content = getattr((await _replayed(runs, run_id)).ledger.by_id[action_id], field)
        case [str(action_id), "question"]:
            wait = (await _replayed(runs, run_id)).ledger.by_id[action_id].wait
            content = wait and wait.question
        case [str(action_id), "result"]:
            return _value_in(await _last_outcome(runs, run_id, action_id), "result", name)
        case [str(action_id), "late", int(attempt)]:
            late = parse(LateResult, (await runs.extras(run_id)).late[f"{action_id}/{attempt}"])
            content = late.error or late.result
        case _:
            raise LookupError
    return Value(name=name, content=content)


def _value_in(entry: Entry, key: str, name: str) -> Value:
    files = entry.files if isinstance(entry, CallFinished) else ()
    return Value(name=name, content=values_in(entry)[key], files=files)


async def _entry_at(runs: Runs, run_id: str, version: int, index: int) -> Entry:
    item = (await runs.read_page(run_id, f"{version}-0", most=1)).items[0]
    if item.version != version:
        raise LookupError
    return parse(Record, item.text).entries[index][1]


async def _outlines(runs: Runs, run_id: str) -> AsyncIterator[tuple[int, Record]]:
    async for item in runs.records(run_id, outline=True):
        yield item.version, parse(Record, item.text)


async def _last_outcome(runs: Runs, run_id: str, action_id: str) -> Entry:
    found = [
        (version, index)
        async for version, record in _outlines(runs, run_id)
        for index, (_, entry) in enumerate(record.entries)
        if isinstance(entry, CallFinished) and entry.action_id == action_id
    ]
    return await _entry_at(runs, run_id, *found[-1])


async def _replayed(runs: Runs, run_id: str, ending: int | None = None) -> Run:
    """The run as it is now, or as it was at its nth ending."""
    run = None
    async for _, record in _outlines(runs, run_id):
        run = run or Run.begin(record)
        for at_ms, entry in record.entries:
            run.apply(entry, at_ms)
            if isinstance(entry, RunEnded) and run.endings == ending:
                return run
    if run is None or ending is not None:
        raise LookupError
    return run
