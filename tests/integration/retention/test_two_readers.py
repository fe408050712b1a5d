import pytest

from roundsman.store.runs import Runs
from tests.integration.agents.helpers import DONE


@pytest.mark.parametrize("read", ["wait", "trace", "log", "last"])
def test_a_reader_finds_a_run_that_another_has_just_brought_back(site, monkeypatch, read):
    fleet, thaw = site([DONE]), Runs.unarchive
    run = fleet.client.run(fleet.run("Go.").run_id)
    read = (lambda: run.log(last=2)) if read == "last" else getattr(run, read)
    before = read()
    fleet.archive_after()

    async def second(*arguments):
        await thaw(*arguments)
        return await thaw(*arguments)

    monkeypatch.setattr(Runs, "unarchive", second)
    assert read() == before
