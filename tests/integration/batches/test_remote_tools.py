"""A batch whose cap is met on the worker of a remote tool."""

from tests.support.stage import agent, chore, open_stage, working


def test_it_stops_as_one_handoff():
    with open_stage(wind_down=False) as stage:
        clerk = agent("clerk", working(1, 1, 1), chore(cost_usd=0.1, queue="far"))
        stage.serve(clerk)
        stage.serve(clerk, queues=["far"])
        jobs = [{"prompt": "Go."}] * 6
        stage.do(stage.cluster.client.submit_batch("clerk", jobs, max_cost_usd=0.6))
        stage.until(stage.client.handoffs)
        stage.pass_time(60)
        assert [packet.limit_hit for packet in stage.client.handoffs()] == ["batch_cost_usd"]
