import pytest

from tests.support.stage import open_stage


class Batches:
    """Submits and follows batches on a stage."""

    def __init__(self, stage):
        self._stage, self._client = stage, stage.cluster.client

    def submit(self, agent, jobs, max_cost_usd=100, **terms):
        """`jobs` may be how many there are."""
        jobs = [{"prompt": f"Job {n}."} for n in range(jobs)] if isinstance(jobs, int) else jobs
        submit = self._client.submit_batch(agent.name, jobs, max_cost_usd=max_cost_usd, **terms)
        return self._stage.client.batch(self._stage.do(submit).id)

    def wait(self, batch):
        self._stage.until(lambda: batch.progress().at_rest)
        return batch.progress()

    def do(self, batch, verb, **terms):
        return self._stage.do(getattr(self._client.batch(batch.id), verb)(**terms))


@pytest.fixture
def stage():
    with open_stage() as stage:
        yield stage


@pytest.fixture
def batches(stage):
    return Batches(stage)
