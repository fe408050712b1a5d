"""On the embedded fleet, whose archive is a folder in its home."""

import json
import os

import pytest

from roundsman import Say
from tests.e2e.commands.shell import APP, QuickShell


def test_a_run_is_exported_imported_forked_replayed_and_erased(tmp_path):
    (tmp_path / "there").mkdir()
    with QuickShell(tmp_path) as here, QuickShell(tmp_path / "there") as there:
        packet = json.loads(here("run", APP, "shop", "look pen", "--json").stdout)
        run_id, file = packet["run_id"], tmp_path / "run.json"
        file.write_text(here("export", run_id).stdout)
        assert there("import", str(file)).stdout == f"{run_id}\n"
        assert json.loads(there("show", run_id, "--json").stdout) == packet

        replayed = there("replay", APP, "--json")
        assert replayed.stdout == "[]\n"
        assert replayed.stderr.endswith("Runs replayed: 1. With a changed verdict: 0.\n")
        fork = json.loads(here("fork", run_id, "--round", "1", "--json").stdout)
        assert fork["id"] != run_id
        erased = here("erase", "--tenant", "default", "--json")
        assert json.loads(erased.stdout) == {"runs": [run_id], "live": [fork["id"]], "remains": []}
        assert erased.returncode == 1


def test_an_export_to_no_plain_file_is_refused_by_that_name(site, tmp_path):
    fleet = site([Say("Done.")])
    run = fleet.client.run(fleet.run("Go.").run_id)
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path / "absent" / "run.json"):
        with pytest.raises(OSError, match=f"{path.name}'") as refusal:
            run.export(path)
        assert refusal.value.filename == str(path)
    assert (tmp_path / "pipe").is_fifo()
