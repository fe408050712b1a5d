"""The verbs, against one fleet that `up` keeps running."""

import getpass
import json
import os
import re

import httpx2
import pytest
from PIL import Image

from roundsman import Client
from roundsman.runtime.settings import Settings
from tests.e2e.commands.shell import APP, QuickShell, assert_one_line, finished, offered, read_until
from tests.support.processes import PATIENCE_S, until

pytestmark = pytest.mark.xdist_group("verbs")

HOSTILE = "[red]x[/] :smile:\x1b[2J\x1b]0;title\x07\x9b2J\r\u202egnp.exe"


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with QuickShell(tmp_path_factory.mktemp("verbs")) as shell:
        up = shell.up()
        shell.link = up.link
        yield shell
        up.terminate()
        assert finished(up).returncode == 0


@pytest.fixture
def client(shell):
    with Client(Settings(home=shell.home).store_url) as client:
        yield client


def test_submit_passes_everything_on_and_prints_the_id_alone(shell, client):
    job = ["shop", "-", "--tenant", "acme", "--data", "[7]", "--idempotency-key", "k"]
    first = shell("submit", *job, "--priority", "3", stdin="\ufefflook pen")
    packet = shell.json("submit", *job, "--wait", stdin="look pen")
    assert (first.stdout, first.stderr) == (packet["run_id"] + "\n", "")
    assert packet["output"] == "Done: pen for acme with [7]"
    assert [run["id"] for run in shell.json("runs", "--tenant", "acme")] == [packet["run_id"]]


def test_a_job_with_tags_a_history_and_a_start_is_found_again(shell, client):
    history = [{"role": "user", "content": "Hello"}]
    shell.write("history.json", "\ufeff" + json.dumps(history))
    job = ["shop", "look Lamp", "--tag", "ticket:77", "--history", "history.json"]
    id = shell("submit", *job, "--start-at", "2100-01-01T09:00Z").stdout.strip()
    assert client.run(id).log()[0].data["history"] == history
    assert "2100-01-01" in shell("show", id).stdout
    found = shell.json("runs", "--tag", "ticket:77", "--text", "LAMP", "--since", "2001-01-01")
    assert [run["id"] for run in found] == [id]
    assert "ticket:77" in shell("runs", "--tag", "ticket:77").stdout
    assert shell.json("runs", "--until", "2001-01-01") == []
    assert_one_line(shell("submit", *job, "--model", "fast"), "It names: none")
    client.run(id).cancel()


def test_a_limit_is_raised_by_the_command_that_the_ending_offers(shell, client):
    result = shell("submit", "shop", "look pen", "--limit", "max_rounds=1", "--wait")
    assert result.returncode == 3
    assert shell(*offered(result.stderr, "resume")).stderr == ""
    assert client.run(result.stdout.strip()).wait(30).reason == "end_turn"


def test_a_review_from_the_list_to_the_trace(shell, client):
    packet = client.submit("shop", "refund all", tenant="review").wait(30)
    listed = shell("handoffs", "--reason", "review_required", "--tenant", "review").stdout
    assert listed.splitlines()[1].split()[:3] == [packet.id, "shop", "review_required"]
    shown = shell("show", packet.id).stdout
    assert 'refund(note="all")' in shown
    assert max(map(len, shown.splitlines())) <= 80

    resolved = shell.json(*offered(shown, "approve"), "--arguments", '{"note": "half"}')
    assert resolved["resolved_by"] == getpass.getuser()
    assert client.run(packet.run_id).wait(30).output == "Done: refunded half"
    kinds = [row["kind"] for row in shell.json("trace", packet.run_id)]
    assert kinds == ["model", "tool", "ending", "person", "tool", "model", "ending"]
    assert_one_line(shell("resolve", packet.id, "approve"), "no open handoff")


def test_an_unknown_effect_is_settled(shell, client):
    run = client.submit("shop", "charge card")
    key = run.wait(30).actions[0].idempotency_key
    shown = shell("show", run.id).stdout
    assert key in shown
    shell(*offered(shown, "settle --happened"), "--result", "receipt 9", "--by", "on-call")
    assert run.wait(30).output == "Done: receipt 9"


def test_a_trace_has_a_row_for_each_step(shell, client):
    run = client.submit("shop", "look pen")
    run.wait(30)
    head, _, call, *_ = shell("trace", run.id, COLUMNS="200").stdout.splitlines()
    assert head.split() == ["#", "ACTION", "VERDICT", "RESULT", "GAINED", "COST", "LEFT"]
    assert re.fullmatch(r"1 +look .* allow +pen for default with None +\$0.25 +\$0.75", call)


def test_a_live_run_is_shown_and_cancelled(shell, client):
    run = client.submit("shop", "hold live")
    shell.await_file("live.held")
    assert re.search(r"State +executing", shell("show", run.id).stdout)
    assert "under way" in shell("trace", run.id).stdout
    assert shell.json("cancel", run.id, "--note", "a drill") == {"id": run.id, "cancelled": True}
    assert "(a drill)" in run.wait(30).detail
    assert f"{run.id}  shop   user_cancel" in shell("runs", COLUMNS="20").stdout


def test_the_link_that_up_prints_signs_in_once(shell):
    with httpx2.Client(follow_redirects=True, trust_env=False) as browser:
        assert shell.link.startswith("http://127.0.0.1:")
        assert "Sign out" in browser.get(shell.link).text
        browser.cookies.clear()
        assert browser.get(shell.link).status_code == 403


def test_many_are_resolved_at_once_after_a_dry_run(shell, client):
    job = {"tenant": "bulk", "limits": {"max_rounds": 1}}
    free, claimed = (client.submit("shop", "look pen", **job).wait(30) for _ in range(2))
    other = client.submit("shop", "refund all", tenant="bulk").wait(30)
    client.claim(claimed.id, by="day-shift")
    every = ["resolve", "--all", "--reason=max_rounds", "--tenant=bulk", "--limit=max_rounds=5"]

    dry = shell(*every, "--dry-run")
    assert dry.stdout == f"{free.id}\n"
    assert f"Skipped {claimed.id}: day-shift" in dry.stderr
    assert len(client.handoffs(tenant="bulk")) == 3
    assert shell.json(*every)["resolved"] == [free.id]
    assert client.run(free.run_id).wait(30).ok
    assert [packet.id for packet in client.handoffs(tenant="bulk")] == [claimed.id, other.id]
    assert_one_line(shell("resolve", "--all"), "--reason")


def test_a_group_is_listed_and_resumed_without_lowering_a_limit(shell, client):
    job = {"tenant": "slow", "limits": {"max_seconds": 0}}
    packets = [client.submit("shop", "look pen", **job).wait(30) for _ in range(2)]
    (group,) = shell.json("handoffs", "--groups", "--tenant=slow")
    assert (group["size"], group["reason"]) == (2, "timed_out")
    assert group["group"] in shell("handoffs", "--groups").stdout
    every = ["resolve", "--all", f"--group={group['group']}", "--tenant=slow"]
    done = shell.json(*every, "--limit=max_seconds=60", "--limit=max_rounds=1")
    assert done == {"resolved": [packet.id for packet in packets], "skipped": {}}
    assert all(client.run(packet.run_id).wait(30).ok for packet in packets)


def test_a_bulk_resolve_keeps_to_its_dry_run(shell, client):
    listed = client.submit("shop", "refund all", tenant="listed").wait(30)
    every = ["resolve", "--all", "close", "--reason=review_required", "--tenant=listed"]
    dry = shell(*every, "--dry-run").stdout
    later = client.submit("shop", "refund all", tenant="listed").wait(30)
    assert_one_line(shell(*every, "--agent="), "agent", "empty")
    assert shell.json(*every, "--ids=-", stdin="")["resolved"] == []
    assert shell.json(*every, "--ids=-", stdin=dry)["resolved"] == [listed.id]
    assert not client.packet(later.id).final


def test_at_a_terminal_a_bulk_resolve_asks_and_keeps_to_its_list(shell, client):
    listed = client.submit("shop", "refund all", tenant="asked").wait(30)
    every = ["resolve", "--all", "close", "--reason=review_required", "--tenant=asked"]
    with shell.at_terminal(*every) as (process, terminal):
        read_until(terminal, listed.id)
        later = client.submit("shop", "refund all", tenant="asked").wait(30)
        os.write(terminal.fileno(), b"y\n")
        assert finished(process).stdout == f"{listed.id}\n"
    assert not client.packet(later.id).final


def test_a_runs_id_approves_no_packet_that_came_after_the_first(shell, client):
    run = client.submit("shop", "refund all", limits={"max_seconds": 0})
    client.resolve(run.wait(30).id, "resume", by="day-shift", limits={"max_seconds": 600})
    second = run.wait(30)
    assert_one_line(shell("resolve", run.id, "approve"), f"roundsman show {second.id}")
    assert not client.packet(second.id).final

    shell("resolve", second.id, "approve")
    run.wait(30)
    since, then = shell("show", second.id).stdout.split("When it stopped")
    assert re.search(r"succeeded +refund", since)
    assert second.id in then


def test_what_is_typed_is_never_passed_over(shell, client):
    packet = client.submit("shop", "refund a\u200bll").wait(30)
    shown = shell("show", packet.id, COLUMNS="200").stdout
    assert 'refund(note="a\\u200bll")' in shown
    assert packet.actions[0].review_reason in shown.partition("Decide")[2]
    assert_one_line(shell("resolve", packet.id, "approve", "--arguments=null"), "JSON object")
    settle = ["resolve", packet.id, "settle", "--not-happened", "--result=9"]
    assert_one_line(shell(*settle), "--result")
    assert_one_line(shell("resolve", packet.id, "approve", "--no-retry"), "retry")
    assert not client.packet(packet.id).final


def test_a_message_reopens_a_run_or_waits_behind_its_review(shell, client):
    done = client.submit("shop", "look pen").wait(30)
    result = shell("send", done.run_id, "-", "--wait", stdin="\ufeffsay it again")
    assert (result.returncode, result.stdout) == (0, f"{done.output}\n")
    assert client.run(done.run_id).packet().rounds == done.rounds + 1
    trace = shell("trace", done.run_id, COLUMNS="200").stdout
    assert re.search(rf"message from {getpass.getuser()} +say it again", trace)

    review = client.submit("shop", "refund all").wait(30)
    assert shell.json("send", review.id, "hurry") == {"id": review.run_id, "waits_on": review.id}
    assert re.search(r"Unread +from \S+: hurry", shell("show", review.id).stdout)
    assert "is closed" in shell("resolve", review.id, "close").stdout
    assert client.run(review.run_id).wait(30).resolution == "close"


def test_a_message_undoes_no_stop_that_its_sender_had_not_seen(shell, client):
    run = client.submit("shop", "hold unseen")
    shell.await_file("unseen.held")
    seen = re.search(r"Version +(\d+)", shell("show", run.id).stdout)[1]
    run.cancel(by="day-shift")
    stopped = run.wait(30)
    assert_one_line(shell("send", run.id, "go on", "--seen-version", seen), "has been stopped")

    shell.write("unseen.go", "")
    for answer, code in [(b"n\n", 1), (b"y\n", 0)]:
        assert run.packet() == stopped
        with shell.at_terminal("send", run.id, "go on") as (process, terminal):
            read_until(terminal, "day-shift")
            os.write(terminal.fileno(), answer)
            assert finished(process).returncode == code
    assert run.wait(30).ok


def test_only_steps_that_work_are_offered_while_a_call_is_still_running(shell, client):
    def show():
        return shell("show", run.id, COLUMNS="300").stdout

    run = client.submit("shop", "ship slow")
    run.wait(30)
    assert 'ship(note="slow", carrier="post")' in show()
    shell(*offered(show(), "approve"))
    packet = run.wait(30)
    assert f"still running on {packet.actions[0].running_on}" in show()
    assert "--not-happened" not in show()
    assert_one_line(shell("resolve", packet.id, "settle", "--not-happened"), "still running")

    shell(*offered(show(), "settle --happened"))
    assert run.wait(30).limit_hit == "still_running"
    assert re.findall(r"roundsman resolve \S+ (.*)", show()) == ["close"]
    shell.write("slow.go", "")
    until(lambda: not run.packet().actions[0].may_still_act)
    shell(*offered(show(), "resume$"))
    assert run.wait(30).ok


@pytest.mark.parametrize(("step", "status"), [("$", "succeeded"), (" --no-retry", "failed")])
def test_a_failed_call_is_made_again_unless_told_not_to(shell, client, step, status):
    run = client.submit("shop", f"count {status}")
    assert run.wait(30).reason == "tool_exhausted"
    shell.write(f"{status}.go", "")
    shell(*offered(shell("show", run.id).stdout, f"resume{step}"))
    assert run.wait(30).actions[0].status == status


def test_a_file_is_attached(shell, client):
    Image.new("RGB", (3, 2)).save(shell.folder / "my box.png")
    run_id = shell("submit", "shop", "look pen", "--attach", "my box.png").stdout.strip()
    (file,) = client.run(run_id).log(limit=1)[0].data["attachments"]
    assert (file["name"], file["width"]) == ("my box.png", 3)
    assert_one_line(shell("submit", "shop", "look pen", "--attach", "gone.png"), "gone.png")


def test_run_shows_a_child_and_says_when_it_waits_for_a_person(shell, client):
    Image.new("RGB", (3, 2)).save(shell.folder / "a.png")
    process = shell.start("run", APP, "boss", "refund all", "--tenant=tree", "--attach=a.png")
    shown = read_until(process.stdout, "another terminal")
    assert '  [shop 1] > refund(note="all")' in shown
    (child,) = client.handoffs(tenant="tree")
    assert client.run(child.parent_id).log(limit=1)[0].data["attachments"]
    assert re.search(rf"Waits on +{child.id}", shell("show", child.parent_id).stdout)
    shell(*offered(shown, "approve"))

    rest = finished(process)
    assert rest.returncode == 0
    assert "  [shop 1] Done: refunded all\n" in rest.stdout
    assert "\nThe shop saw to it.\n" in rest.stdout
    trace = shell("trace", child.parent_id).stdout
    assert re.search(r"^\| 1 +refund all", trace, re.M)
    assert f"roundsman trace {child.run_id}" in trace


def test_waiting_on_a_root_tells_of_its_childs_handoff(shell, client):
    process = shell.start("submit", "boss", "refund all", "--wait", "--json")
    packet_id = offered(read_until(process.stderr, "another terminal"), "reject")[1]
    client.resolve(packet_id, "reject", by="day-shift")
    assert json.loads(finished(process).stdout)["agent"] == "boss"


def test_what_does_not_exist(shell):
    assert_one_line(shell("submit", "nobody", "hi"), "'nobody'", "shop")
    assert_one_line(shell("show", "run_0"), "no run")


def test_hostile_text_stays_text(shell, client):
    watched = shell("run", APP, "shop", f"look {HOSTILE}")
    run = client.submit("shop", f"refund {HOSTILE}")
    run.wait(30)
    results = [watched, shell("show", run.id), shell("trace", run.id, COLUMNS="200")]
    results.append(shell("show", run.id, "--json"))
    for result in results:
        assert "[red]x[/] :smile:" in result.stdout
        assert (result.stdout + result.stderr).replace("\n", "").isprintable()
    assert json.loads(results[-1].stdout)["prompt"] == f"refund {HOSTILE}"


def test_run_refuses_to_share_a_job_with_other_code(shell):
    result = shell("run", APP, "shop", "look pen", SHOP_BRANCH="another")
    assert_one_line(result, "`roundsman up` is serving shop with other code")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_gives_no_traceback(shell, client, flags):
    client.submit("shop", "look pen")
    process = shell.start("runs", *flags)
    process.stdout.close()
    assert process.stderr.read() == ""


def test_a_trace_gives_every_value_whole_and_a_timeline(shell, client):
    note, data = f"{HOSTILE} " * 40 + "the-end", {"plan": "gold"}
    packet = client.submit("shop", f"refund {note}", data=data).wait(PATIENCE_S)
    client.resolve(packet.id, "approve", by="on-call", arguments={"note": f"{note}!"})
    client.run(id := packet.run_id).wait(PATIENCE_S, final=True)

    assert "changed note from" in shell("trace", id).stdout
    full = shell("trace", id, "--full").stdout
    assert '"plan": "gold"' in full and "\x1b" not in full
    assert (
        full.count("the-end!") == 5
    )  # as approved and as called, its result, the text, the answer
    assert shell.json("trace", id, "--value", "1-1.result") == f"refunded {note}!"
    assert shell.json("trace", id, "--full")["job"]["data"] == data
    assert "Waiting for a person" in shell("trace", id, "--timeline").stdout
    assert_one_line(shell("trace", id, "--value", "nothing"), "has no value")
