"""A store that is restored from a backup knows nothing of what its runs did since."""

import json
import shutil

from tests.support.processes import Fleet, until


def test_recover_holds_every_run_that_could_redo_its_work(own_server, tmp_path, world):
    data, backup = tmp_path / "redis" / "appendonlydir", tmp_path / "backup"
    with Fleet(own_server, tmp_path, lease_s=2) as fleet:
        client, (worker,) = fleet.client, fleet.start()
        finished = fleet.submit(["pay", {}]).wait(timeout=30)
        review = fleet.submit(["pay_reviewed", {}], ["pay", {}]).wait(timeout=30)
        reading = fleet.submit(["look", {"after": "backed up"}], ["pay", {}])
        paying = fleet.submit(["pay", {"before": "backed up"}])
        until(lambda: world.seen("began", reading.id) and world.seen("began", paying.id))
        assert fleet.command("recover")[0] == 1  # a worker is live
        shutil.copytree(data, backup)

        world.open("backed up")
        client.resolve(review.id, "approve", by="on-call")
        assert all(run.wait(timeout=30).ok for run in (reading, paying, client.run(review.run_id)))
        done = len(world.seen("effect"))
        for process in (worker, fleet.dispatcher, own_server):
            process.kill()
        shutil.rmtree(data)
        shutil.copytree(backup, data)
        own_server.start()

        # The backup holds the dead worker's heartbeat, which takes a lease to expire.
        told = json.loads(until(lambda: fleet.command("recover", "--json")[1], "recover"))
        assert (set(told["held"]), told["marked"]) == ({reading.id, paying.id}, [review.run_id])
        assert json.loads(fleet.command("recover", "--json")[1])["held"] == []
        fleet.start()
        assert fleet.submit(["look", {}]).wait(timeout=30).ok
        assert len(world.seen("effect")) == done + 1
        assert client.packet(finished.id) == finished
        assert [packet.restored for packet in client.handoffs()] == [True] * 3
        assert paying.packet().actions[0].status == "unknown"

        client.resolve(reading.packet().id, "resume", by="on-call")
        asked = reading.wait(timeout=30)
        assert (asked.reason, asked.actions[-1].tool) == ("review_required", "pay")
        assert "restored" in asked.actions[-1].review_reason
