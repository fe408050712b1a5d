"""Which of its source's later writes a fork must not make again."""

import pytest

from roundsman import Agent, Call, Limits, Scripted, tool
from tests.integration.agents.helpers import DONE, calls, spy
from tests.integration.retention.test_fork import fork_of


def told(fleet, packet):
    rows = fleet.client.run(packet.run_id).trace()
    return "".join(row.result for row in rows if row.action == "code")


@pytest.mark.parametrize("child_rounds", [1, 9])
@pytest.mark.parametrize("by_way_of_a_fork", [False, True])
def test_a_sub_agents_write_stands_however_it_ended(site, child_rounds, by_way_of_a_fork):
    def steps(run):
        return DONE if run.rounds else Call("helper", task=f"Pay, for {run.id}.")

    pay = spy("unsafe")
    limits = Limits(max_rounds=child_rounds)
    fleet = site(
        steps, Agent("helper", model=Scripted([*calls(1), DONE]), tools=[pay], limits=limits)
    )
    source = fleet.run("Go.")
    if by_way_of_a_fork:
        source = fork_of(fleet, source, round=1)
    fleet.archive_after()
    fork = fork_of(fleet, source, round=0)
    assert (fork.reason, pay.seen) == ("end_turn", [1])
    assert 'work({"n": 1}): succeeded' in told(fleet, fork)


def test_a_fork_of_a_fork_is_told_of_what_only_the_first_run_did(site):
    fleet = site(lambda run: DONE if run.messages or run.rounds else calls(1), spy("unsafe"))
    first = fork_of(fleet, fleet.run("Go."), round=0, message="Do nothing.")
    second = fork_of(fleet, first, round=0, message="Do nothing.")
    assert 'work({"n": 1}): succeeded' in told(fleet, second)


def test_a_write_stands_after_a_deploy_gives_its_tool_another_parameter(site, tmp_path):
    @tool(effect="unsafe")
    def work(n: int, currency: str = "EUR"):
        pytest.fail("It was made again.")

    before, after = site([*calls(1), DONE], spy("unsafe")), site([*calls(1), DONE], work)
    source = before.run("Go.")
    before.client.run(source.run_id).export(tmp_path / "run.json")
    after.client.import_run(tmp_path / "run.json")
    assert [(a.status, a.result) for a in fork_of(after, source, round=0).actions] == [
        ("succeeded", 1)
    ]


def test_work_in_a_sandbox_is_done_again_since_the_fork_has_a_new_one(site):
    shell = spy("unsafe")
    shell.contained = True
    fleet = site([*calls(1), DONE], shell)
    fork = fork_of(fleet, fleet.run("Go."), round=0)
    assert (shell.seen, told(fleet, fork)) == ([1, 1], "")


@pytest.mark.parametrize("round", [0, 1])
def test_a_write_tool_that_the_source_used_needs_approval_in_any_words(site, round):
    def steps(run):
        if run.messages and len(run.actions) < round + 3:
            return [*calls(3, name="look"), *calls(3, name="note"), *calls(2, name="mail")]
        return DONE if run.rounds else calls(1, name="mail")

    mail, note = spy("unsafe", name="mail"), spy("idempotent", name="note")
    fleet = site(steps, mail, note, spy("read", name="look"))
    fork = fork_of(fleet, fleet.run("Go."), round=round, message="Be kinder.")
    assert (fork.reason, mail.seen, note.seen) == ("review_required", [1], [3])
    assert "already used mail" in fork.actions[-1].review_reason
    assert (fleet.resolve(fork, "approve").reason, mail.seen) == ("end_turn", [1, 2])


def test_so_it_does_in_a_forks_sub_agent(site):
    def steps(run):
        return DONE if run.rounds else Call("helper", task=f"Write, for {run.id}.")

    def childs_steps(run):
        return DONE if run.rounds else calls(len(mail.seen))

    mail = spy("unsafe")
    fleet = site(steps, Agent("helper", model=Scripted(childs_steps), tools=[mail]))
    held = fork_of(fleet, fleet.run("Go."), round=0)
    assert (held.agent, held.reason, mail.seen) == ("helper", "review_required", [0])
