"""Users' code that ends its worker's process."""

import pytest

from tests.support.processes import until


@pytest.mark.long
def test_runs_that_kill_every_worker_end_alone_among_fifty(new_fleet, world):
    (worker,) = new_fleet.start()
    turns = [["put", {"after": "crashed"}], ["nap", {"seconds": 0.02}]]
    sound = [new_fleet.submit(*turns) for _ in range(50)]
    until(lambda: len(world.seen("effect")) == 50)
    ways = ["leave", {"how": "os._exit"}], ["crash while deciding", {}]
    killers = [new_fleet.submit(way) for way in ways]

    def supervise():
        if not worker.alive:
            world.open("crashed")
            worker.start()
        return all(run.packet_id for run in new_fleet.client.runs(limit=52))

    until(supervise, "every run to end", seconds=150)
    assert [run.packet().reason for run in sound] == ["end_turn"] * 50
    for killer in killers:
        assert killer.packet().reason == "fatal_error"
        assert "crash loop" in killer.packet().detail
        assert len(new_fleet.history(killer.id, "isolated")) >= 2
    assert new_fleet.metric("roundsman_runs_ended_total", reason="fatal_error") == 2


def test_sys_exit_in_a_task_of_a_tools_own_ends_the_process_for_a_takeover(new_fleet):
    workers = new_fleet.start(workers=2)
    run = new_fleet.submit(["leave", {"how": "from a task", "attempts": 1}])
    packet = run.wait(timeout=30)
    assert (packet.reason, packet.actions[0].result) == ("end_turn", "stayed")
    assert len(new_fleet.history(run.id, "taken_over")) == 1
    until(lambda: not all(worker.alive for worker in workers))
    assert {worker.popen.poll() for worker in workers} == {None, 1}


def test_after_two_kills_suspects_run_side_by_side_and_hold_up_nobody(new_fleet, world):
    (worker,) = new_fleet.start()
    suspects = [new_fleet.submit(["put", {"after": "end"}]) for _ in range(8)]
    for kills in (1, 2):
        until(lambda kills=kills: len(world.seen("effect")) == 8 * kills)
        worker.kill()
        worker.start()

    until(lambda: len(world.seen("effect")) == 24, "all the suspects to run", seconds=30)
    assert new_fleet.submit(["look", {}]).wait(timeout=30).reason == "end_turn"
    world.open("end")
    assert {run.wait(timeout=30).reason for run in suspects} == {"end_turn"}
