import pytest

from tests.e2e.harnesses.shop import FRAMEWORKS, open_shop

TURNS = 200


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", FRAMEWORKS)
def test_four_workers_do_not_replay_a_long_run_nor_store_it_over_again(server, tmp_path, name):
    with open_shop(server, tmp_path, [name]) as shop:
        shop.fleet.start(workers=4)
        run = shop.submit(name, *({"find": {"order": n}} for n in range(TURNS - 1)), "Done.")
        packet = run.wait(timeout=500)
        assert (packet.reason, packet.rounds) == ("end_turn", TURNS), packet.detail
        assert packet.spend.usd == shop.bill_usd(run)
        assert len(shop.did("loop", run)) == 1
        sent = [len(str(entry)) for entry in shop.fleet.history(run.id, "sent")]
        assert sent[-1] < 1.5 * sent[9]
