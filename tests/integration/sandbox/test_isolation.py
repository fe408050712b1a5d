"""What a command can see and use, on real bubblewrap."""

import os
import socket
import sys

import pytest

from roundsman import Call, Resources, Sandbox, SetupError
from roundsman_worker.tools.sandbox import bubblewrap
from tests.integration.sandbox.helpers import after, is_running, printed
from tests.support.processes import until


def sandbox(**resources):
    return Sandbox(resources=Resources(**resources))


def test_the_environment_is_clean_in_every_process(play, monkeypatch):
    monkeypatch.setenv("WORKERS_OWN", "private")
    names, everywhere, who = play(
        sandbox(env={"COLOUR": "blue"}),
        "env | cut -d= -f1 | sort | xargs",
        "cat /proc/[0-9]*/environ 2>/dev/null | grep -c WORKERS_OW[N]",
        "echo $(id -un) $(cat /proc/sys/kernel/hostname) $PWD $COLOUR > /dev/stderr",
    )
    assert names == printed("COLOUR HOME LANG PATH PWD SHLVL USER _\n")
    assert everywhere == printed("0\n", 1)
    assert who == printed("agent sandbox /workspace blue\n")


def test_no_command_line_shows_a_variable(play):
    value = "two words, 'quoted' ${HOME} \\n#\nopen-sesame"
    seen, shown = play(
        sandbox(env={"PHRASE": value, "EMPTY": ""}),
        'printf %s "$PHRASE" "${EMPTY-unset}"',
        "cat /proc/[0-9]*/cmdline | grep -ac open-sesam[e]",
    )
    assert seen == printed(value)
    assert shown == printed("0\n", 1)


def test_only_system_folders_are_seen_and_none_can_be_written(play, tmp_path):
    (tmp_path / "private.txt").touch()
    etc, hosts, writable = play(
        Sandbox(),
        "ls /etc | xargs",
        f"ls -d {tmp_path}/private.txt {__file__} {sys.prefix}/pyvenv.cfg /usr/src /var 2>&-",
        "for d in / /etc /dev /usr /usr/bin /tmp ~ .; do touch $d/x 2>&- && echo $d; done | xargs",
    )
    allowed = {"alternatives", "group", "hosts", "ld.so.cache", "passwd"}
    assert {"passwd"} <= set(etc["output"].split()) <= allowed
    assert hosts["output"] == ""
    assert writable == printed("/tmp /home/agent .\n")


@pytest.mark.parametrize("how", ["system folder", "read_only"])
def test_the_workers_own_folders_stay_hidden_within_one_that_is_shown(
    play, monkeypatch, open_folder, how
):
    for name in ("user", "user/venv", "venv", "app", "other"):
        (open_folder / name).mkdir()
        (open_folder / name / "file").touch()
    monkeypatch.setenv("HOME", str(open_folder / "user"))
    monkeypatch.setattr(sys, "prefix", str(open_folder / "venv"))
    monkeypatch.chdir(open_folder / "app")
    if how == "system folder":
        monkeypatch.setattr(bubblewrap, "SYSTEM", (*bubblewrap.SYSTEM, str(open_folder)))
    shown = sandbox(read_only=[open_folder] if how == "read_only" else [])
    assert play(shown, f"cd {open_folder} && find . -type f") == [printed("./other/file\n")]


@pytest.mark.parametrize("network", [False, True])
def test_there_is_no_network_unless_it_is_asked_for(play, network):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (result,) = play(
            sandbox(network=network), f": </dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        )
    assert (result["exit_code"] == 0) == network


def test_a_command_is_stopped_in_time_and_nothing_outlives_one(play):
    mark = f"9{os.getpid()}"
    slow, background = play(
        sandbox(timeout_s=1),
        f"echo begun; exec >&- 2>&-; setsid sleep {mark}",
        f"setsid sleep {mark} & echo left",
    )
    assert slow == {"stopped": "It was stopped, since it took over 1 s.", "output": "begun\n"}
    assert background == printed("left\n")
    until(lambda: not is_running("sleep", mark), "the processes to end")


def test_memory_is_bounded_over_all_processes_together(play):
    hold = "dd if=/dev/zero bs=24M count=1 status=none"
    one, many = play(
        sandbox(memory_mb=64, timeout_s=30),
        f"{hold} | sleep 0.3; echo fits",
        f"for i in 1 2 3 4; do ({hold} | sleep 60 &); done; sleep 60",
    )
    assert one == printed("fits\n")
    assert many["stopped"] == "It was stopped, since it used over 64 MB of memory."


def test_processes_are_bounded_even_under_a_root_worker(play):
    spawn = "exec sh -c 'for i in $(seq {}); do sleep 60 & done; echo all'"
    few, many = play(sandbox(processes=20), spawn.format(10), spawn.format(40))
    assert few == printed("all\n")
    assert "fork" in many["output"] and "all" not in many["output"]


def test_a_file_is_bounded_and_the_disk_is_left_some_room(play, monkeypatch):
    def fill_the_disk():
        monkeypatch.setattr(bubblewrap, "DISK_RESERVE_MB", 10**9)
        monkeypatch.setattr(bubblewrap, "DISK_SLACK_MB", -(10**6))

    big, full = play(
        sandbox(file_mb=1),
        "head -c 3M /dev/zero > big; stat -c %s big",
        after(fill_the_disk, "sleep 60"),
    )
    assert big["output"].endswith("1048576\n")
    assert full["stopped"] == "It was stopped, since the host's disk is nearly full."


def test_long_output_keeps_its_ends_and_endless_output_is_stopped(play):
    long, endless, binary = play(sandbox(output_bytes=200), "seq 100000", "yes", r"printf 'a\xffb'")
    assert long["output"].startswith("1\n2\n") and long["output"].endswith("99999\n100000\n")
    assert "[588695 bytes are left out]" in long["output"] and len(long["output"]) < 250
    assert endless["stopped"] == "It was stopped, since it printed over 100 MB."
    assert binary == printed("a\ufffdb")


def test_file_tools_follow_no_link_out_to_the_host(play, open_folder):
    (open_folder / "host.txt").write_text("the host's")
    (open_folder / "host.txt").chmod(0o666)
    _, read, edited, _, _ = play(
        Sandbox(),
        f"ln -s {open_folder}/host.txt link && ln -s {open_folder} folder",
        Call("read_file", path="link"),
        Call("edit_file", path="link", old="host", new="model"),
        Call("write_file", path="link", content="the model's"),
        Call("write_file", path="folder/new.txt", content="the model's"),
    )
    assert read == edited == "link is not a file."
    assert {f.name: f.read_text() for f in open_folder.iterdir()} == {"host.txt": "the host's"}


def test_a_worker_without_bubblewrap_does_not_start(fleet_of, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="Agent coder: bwrap is not on the PATH"):
        fleet_of(Sandbox())


def test_where_bubblewrap_fails_the_command_runs_nowhere(play, fleet_of, monkeypatch, open_folder):
    def break_it():
        (open_folder / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces' >&2\nexit 1\n")
        (open_folder / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{open_folder}:{os.environ['PATH']}")

    (error,) = play(Sandbox(), after(break_it, f"touch {open_folder}/ran"))
    assert "not available: bubblewrap cannot run here (bwrap: no namespaces)" in error
    assert not (open_folder / "ran").exists()
    with pytest.raises(SetupError, match="no namespaces"):
        fleet_of(Sandbox())


def test_no_file_that_the_worker_has_open_is_left_to_a_command(play, tmp_path):
    with (tmp_path / "log").open("w") as log:
        os.set_inheritable(log.fileno(), True)
        assert play(Sandbox(), "ls /proc/$$/fd; :") == [printed("0\n1\n2\n")]
