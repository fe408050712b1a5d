"""A run may move between Redis's own keys, its packed value and the archive while it is read."""

import pytest

from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.cold import ColdRuns
from tests.integration.agents.helpers import DONE
from tests.integration.retention.site import MINUTE_S, WEEK_S


@pytest.mark.parametrize("read", ["wait", "trace", "log", "last"])
@pytest.mark.parametrize(
    ("after_s", "move"), [(MINUTE_S, "restored"), (MINUTE_S, "archived"), (WEEK_S, "restored")]
)
def test_a_reader_finds_a_run_that_has_just_moved(site, monkeypatch, read, after_s, move):
    fleet = site([DONE])
    run = fleet.client.run(fleet.run("Go.").run_id)
    read = (lambda: run.log(last=2)) if read == "last" else getattr(run, read)
    before = read()
    fleet.archive_after(after_s)

    async def too_late(cold, header):
        monkeypatch.undo()
        if move == "archived":
            fleet.archive_after()
        else:
            run_blocking(fleet.store.runs.cold.restore(run.id))
        return await cold.content(header)

    monkeypatch.setattr(ColdRuns, "content", too_late)
    assert read() == before
