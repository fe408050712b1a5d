"""Reading a run's packet while a person decides about it."""

import pytest

from tests.support.stage import agent, chore, working


@pytest.mark.parametrize(("resolution", "expected"), [("approve", None), ("close", "close")])
def test_a_packet_is_not_current_once_its_run_has_gone_on(stage, resolution, expected):
    async def decide_between_the_reads(side, command=None):
        if side == "before" and command and command.name == "runs/read_packets":
            stage.client.resolve(review.id, resolution, by="on-call")

    review = stage.run(agent("clerk", working(60), chore("unsafe", approval=True)))
    stage.cluster.faults.hazard = decide_between_the_reads
    packet = stage.do(stage.cluster.client.run(review.run_id).packet())
    assert (packet and packet.resolution) == expected
