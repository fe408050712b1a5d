"""One order of events in a deploy, with no fault."""

import asyncio

from tests.simulation.agents import NEW, NEW_FEE, OLD, talker
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Calm
from tests.simulation.people import submit
from tests.simulation.provider import Provider
from tests.simulation.scenario import Job, Order
from tests.simulation.world import World


def test_a_remote_call_is_judged_again_once_the_release_that_allowed_it_is_gone(connection):
    job, faults = Job("job", talker.name, [[Order("pay_far", "job/0")]]), Calm()
    with Cluster(connection, faults, one_machine=True).running() as cluster:
        world = World(cluster.timeline, faults)
        home = cluster.add_worker(OLD.home, deps=world, provider=Provider(world, faults, [job]))
        cluster.add_worker(NEW.far, deps=world)
        cluster.add_dispatcher()
        seen = []

        async def play():
            run = await submit(cluster.client, job.agent, job.name)
            await asyncio.sleep(30)
            seen.extend([list(world.visits), (await run.info()).version])
            home.deploy(NEW.home)
            await asyncio.sleep(30)
            seen.append(await run.packet())

        assert cluster.timeline.run(play(), 100)

    calls_before, commits_before, packet = seen
    assert calls_before == [] and commits_before < 60  # it waits, and does not spin
    assert packet and packet.reason == "end_turn"
    assert [visit.fee for visit in world.visits] == [NEW_FEE]
