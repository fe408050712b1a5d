"""Times searches among many runs, and measures what their indexes add to a run."""

import asyncio
import random
import shlex
import string
import tempfile
import time
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from benchmarks.gauges import figure, print_table
from benchmarks.interfaces.features import APP, INTERFACES, Feature
from benchmarks.interfaces.timing import signed_in
from benchmarks.rig import PATIENCE_S, Rig, running_rig
from benchmarks.work import WorkNotDone
from roundsman import Client

AT_ONCE = 200
TENANTS = 100
LONG_EVERY = 10
LONG_WORDS, SHORT_WORDS, VOCABULARY = 300, 12, 5000
FAR_OFF = "2100-01-01"
"""The runs that are not archived wait for their start, so that they take no rounds."""


async def time_searches(runs: int, repeats: int, archived_share: float = 0.5) -> None:
    """The oldest runs are the archived ones."""
    archived = round(runs * archived_share)
    with tempfile.TemporaryDirectory(prefix="roundsman-archive-") as archive:
        rows = await _time_each(runs, archived, repeats, archive)
    title = f"ms, with {runs:,} runs, {archived:,} archived"
    print_table([title, *INTERFACES, "longest in Redis, ms"], rows)


async def _time_each(runs: int, archived: int, repeats: int, archive: str) -> list[list[str]]:
    settings = {"archive_url": archive, "retention_s": 0.001}
    async with running_rig(concurrency=AT_ONCE, app=APP, settings=settings) as rig:
        first = await _fill(rig, runs, archived)
        await _await_archiving(rig, archived)
        rig.workers[0].stop()
        await asyncio.to_thread(_print_sizes, rig, runs)
        async with signed_in(rig, {interface: {} for interface in INTERFACES}) as user:
            rows = []
            for search in _searches(first):
                timings = await asyncio.to_thread(user.time, search, repeats)
                blocked = max(timing.blocked_ms for timing in timings.values())
                rows.append(
                    [search.name, *(figure(t.ms) for t in timings.values()), f"{blocked:.0f}"]
                )
    return rows


def _searches(after_first: str) -> list[Feature]:
    """Most look for one of the oldest runs, which are the last to be reached."""
    return [
        _search("a tag of one run", 1, tag="ticket:1"),
        _search("a tag of every run", 5, tag="shop:north", limit=5),
        _search("a tag of every run, in a state of none", 0, tag="shop:north", state="timed_out"),
        _search("a date", 1, until=after_first),
        _search("text in every prompt", 5, text="order", limit=5),
        _search("text in one short prompt", 1, text="#0000001."),
        _search("text at the end of one long prompt", 1, text="#0000000."),
        _search("a word of every prompt, then a short one", 0, text="order 77"),
        _search("two characters in no prompt", 0, text="7!"),
        _search("text in no prompt", 0, text="refund-4711"),
        _search("text in no prompt, for one tenant", 0, text="refund-4711", tenant="t1"),
    ]


def _search(name: str, matches: int, **filters: Any) -> Feature:
    terms = dict(filters)
    if tag := terms.pop("tag", None):
        terms["tags"] = dict([tag.split(":")])

    def find(client: Client, _: object) -> None:
        if len(found := client.runs(**terms)) != matches:
            raise WorkNotDone(f"The search for {name} found {len(found)} runs.")

    query = urlencode({"q" if key == "text" else key: value for key, value in filters.items()})
    options = " ".join(f"--{key} {shlex.quote(str(value))}" for key, value in filters.items())
    return Feature(name, find, f"/runs?{query}", f"runs {options}", f"/runs?{query}")


async def _fill(rig: Rig, runs: int, archived: int) -> str:
    """Return a time that only the first run is older than."""
    dice = random.Random(0)
    words = [
        "".join(dice.choices(string.ascii_lowercase, k=dice.randint(2, 9)))
        for _ in range(VOCABULARY)
    ]

    async def submit(n: int) -> str:
        text = " ".join(dice.choices(words, k=SHORT_WORDS if n % LONG_EVERY else LONG_WORDS))
        tags = {"ticket": str(n), "shop": "north"}
        terms: dict[str, Any] = {"tenant": f"t{n % TENANTS}", "tags": tags}
        terms["start_at"] = None if n < archived else FAR_OFF
        return (await rig.client.submit("brief", f"{text} Order #{n:07}.", **terms)).id

    first = await rig.client.run(await submit(0)).info()
    await asyncio.sleep(0.1)
    for start in range(1, runs, AT_ONCE):
        await asyncio.gather(*map(submit, range(start, min(start + AT_ONCE, runs))))
    return (first.created_at + timedelta(milliseconds=1)).isoformat()


async def _await_archiving(rig: Rig, archived: int) -> None:
    """Wait for as long as the dispatcher keeps making progress."""
    done, give_up = 0, time.monotonic() + PATIENCE_S
    while done < archived:
        await asyncio.sleep(0.2)
        unarchived = await rig.store.db.call("ZCARD", rig.fleet.key("runs", "*:all"))
        submitted = int(await rig.store.db.call("GET", rig.fleet.key("serial")))
        if submitted - unarchived > done:
            done, give_up = submitted - unarchived, time.monotonic() + PATIENCE_S
        elif time.monotonic() > give_up:
            raise WorkNotDone(f"Only {done:,} of {archived:,} runs were archived.")


def _print_sizes(rig: Rig, runs: int) -> None:
    def each_run(name: str) -> str:
        size: Any = rig.redis.memory_usage(rig.fleet.key(name), samples=0)
        return figure(size / runs)

    indexes = {"its two tags": "tagged", "its prompt": "texts", "its date": "periods"}
    rows = [[what, each_run(name)] for what, name in indexes.items()]
    print_table(["the index of", "bytes for each run"], rows)
