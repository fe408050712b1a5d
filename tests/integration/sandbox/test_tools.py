from pathlib import Path

import pytest

from roundsman import Agent, Call, Repository, Resources, Sandbox, Scripted, SetupError
from roundsman_worker.agents import LoadedAgent
from tests.integration.sandbox.helpers import printed, script_of


def test_each_sandbox_has_its_own_tools_and_shell_takes_one_argument():
    tools = [Sandbox(), Sandbox("docs", repository=Repository("https://example.com/docs.git"))]
    loaded = {t.name: t for t in LoadedAgent(Agent("a", model=Scripted([]), tools=tools)).tools}
    plain = ["shell", "read_file", "write_file", "edit_file"]
    assert list(loaded) == [*plain, *(f"docs_{n}" for n in [*plain, "git_pull", "git_push"])]
    assert loaded["shell"].definition.parameters["required"] == ["command"]


def test_the_same_command_can_be_run_again_and_again_around_edits(play):
    test = "grep -x 3 number"
    told = play(
        Sandbox(),
        Call("write_file", path="number", content="1\n"),
        *(test, test, Call("edit_file", path="number", old="1", new="2")),
        *(test, Call("edit_file", path="number", old="2", new="3"), test),
    )
    assert [each["exit_code"] for each in told if isinstance(each, dict)] == [1, 1, 1, 0]


def test_paths_and_contents_are_only_ever_text(play):
    path, text = "-n/it's $(touch ran) `x`\n*.txt", "caf\u00e9 $HOME \\n \0 '\n"
    told = play(
        Sandbox(), Call("write_file", path=path, content=text), Call("read_file", path=path), "ls"
    )
    assert told[1:] == [text, printed("-n\n")]


def test_an_edit_keeps_the_mode_the_line_ends_and_every_other_byte(play):
    _, read, _, kept = play(
        Sandbox(),
        r"printf '\xef\xbb\xbfa\r\nb\r\n\xe9\r\n' > f; chmod 750 f; ln -s f link",
        Call("read_file", path="f"),
        Call("edit_file", path="link", old="a\nb", new="1\n2\n3"),
        "stat -c %a f; od -An -tx1 f | tr -d ' '; ls -A | xargs",
    )
    assert read == "a\nb\n\ufffd\n"
    assert kept == printed("750\nefbbbf310d0a320d0a330d0ae90d0a\nf link\n")


def test_a_long_file_is_read_in_pages_of_whole_lines(play):
    _, first, second, wide = play(
        Sandbox(resources=Resources(output_bytes=200)),
        "seq 1001 1060 > f; printf %0900d 0 > wide",
        *(Call("read_file", path="f"), Call("read_file", path="f", line=41)),
        Call("read_file", path="wide"),
    )
    assert first.endswith("1040\n[There is more: read on from line 41.]")
    assert second.split() == [str(number) for number in range(1041, 1061)]
    assert wide == "0" * 200 + "\n[Line 1 is cut here: it is too long to show.]"


def test_mistakes_are_told_to_the_model_and_change_nothing(play):
    _, *errors, kept = play(
        Sandbox(),
        "echo aaa > f; mkfifo pipe; echo x > shut; chmod 0 shut",
        Call("edit_file", path="f", old="b", new=""),
        Call("edit_file", path="f", old="aa", new=""),
        Call("read_file", path="pipe"),
        Call("read_file", path="shut"),
        Call("write_file", path=".", content=""),
        Call("write_file", path="/usr/bin/x", content=""),
        "echo \0",
        "#" * 200_000,
        "cat f",
    )
    causes = ["not in f", "more than once", "pipe is not a file", "Permission denied"]
    causes += ["is not a file", "Read-only file system", "no NUL", "at most 100000 bytes"]
    for cause, error in zip(causes, errors, strict=True):
        assert cause in error
    assert kept == printed("aaa\n")


def test_named_sandboxes_and_other_runs_share_no_files(fleet_of):
    look = "cat mine /tmp/mine ~/mine 2>&-; echo $0 | tee mine /tmp/mine ~/mine > /dev/null"
    fleet = fleet_of([Sandbox(), Sandbox("other")], look, Call("other_shell", command=look), look)
    for _ in range(2):
        outputs = [action.result["output"] for action in fleet.run("Go.").actions]
        assert outputs == ["", "", "/bin/bash\n" * 3]


@pytest.mark.parametrize("lent", [True, False])
def test_a_child_works_in_its_parents_sandbox_only_if_that_is_lent(play, lent):
    box = Sandbox()
    script = Scripted(script_of("echo child >> log"))
    child = Agent("helper", model=script, tools=[box.lent_by("coder") if lent else box])
    both = [Call("helper", task="One."), Call("helper", task="Two.")]
    *_, log = play(
        [box, child], both, "echo parent >> log", Call("helper", task="Last."), "cat log"
    )
    assert log == printed("child\nchild\nparent\nchild\n" if lent else "parent\n")


@pytest.mark.parametrize(
    ("lender", "queue", "cause"), [("codr", "default", "lent_by"), ("coder", "far", "queue")]
)
def test_a_loan_that_could_not_work_is_refused(fleet_of, lender, queue, cause):
    child = Agent("helper", model=Scripted([]), tools=[Sandbox().lent_by(lender)], queue=queue)
    with pytest.raises(SetupError, match=cause):
        fleet_of([Sandbox(), child])


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Sandbox("two words"), "pattern"),
        (lambda: Resources(memory_mb=0), "memory_mb"),
        (lambda: Resources(read_only=["here"]), "absolute"),
        (lambda: Repository("https://me:hunter22@example.com/a.git"), "no user or password"),
        (lambda: Repository("http://example.com/a.git"), "https"),
        (lambda: Repository("git@example.com:a.git"), "https"),
        (lambda: Repository(Path("a.git")), "absolute path"),
        (lambda: Repository(Path("/a.git"), branch="-f"), "branch"),
        (lambda: Repository("https://example.com/a", token_env="A", vault=True), "not both"),
    ],
)
def test_a_bad_declaration_names_its_cause_and_no_secret(declare, cause):
    with pytest.raises(ValueError, match=cause) as raised:
        declare()
    assert "hunter22" not in str(raised.value)


def test_no_secret_goes_in_and_no_mask_overwrites_one(play):
    key = "shop-7c1e5b9d3a"
    _, read, copied, sent, _, kept = play(
        Sandbox(resources=Resources(env={"SHOP_API_KEY": key})),
        'printf "KEY=$SHOP_API_KEY\\nDEBUG=0\\n" > .env',
        Call("read_file", path=".env"),
        Call("write_file", path=".env", content="KEY=[redacted]\nDEBUG=1\n"),
        Call("write_file", path=".env", content=f"KEY={key}\n"),
        Call("edit_file", path=".env", old="DEBUG=0", new="DEBUG=1"),
        'grep -cx -e "KEY=$SHOP_API_KEY" -e DEBUG=1 .env',
    )
    assert (read, kept) == ("KEY=[redacted]\nDEBUG=0\n", printed("2\n"))
    assert "stands for a secret" in copied and "hold a secret" in sent
