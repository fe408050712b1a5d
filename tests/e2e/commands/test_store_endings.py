"""What the commands offer for a run that the store stopped: a full one, or a restored one."""

import redis

from roundsman import Client
from roundsman.runtime.settings import Settings
from roundsman_kit.embedded.store import using_store
from tests.e2e.commands.shell import finished, offered


def test_a_plain_resume_is_offered_and_works(shell):
    settings = Settings(home=shell.home)
    with (
        using_store(settings, create=True),
        redis.from_url(settings.store_url) as server,
        Client(settings.store_url) as client,
    ):
        server.config_set("maxmemory", 4_900_000)  # less than one result may take
        up = shell.up()
        full = client.submit("shop", "look pen").wait(30)
        up.terminate()
        finished(up)
        assert full.limit_hit == "maxmemory"
        shown = shell("show", full.id).stdout
        assert "CONFIG SET maxmemory" in shown
        server.config_set("maxmemory", 0)
        assert shell(*offered(shown, "resume$")).returncode == 0

        assert shell.json("recover")["held"] == [full.run_id]
        shown = shell("show", full.run_id, COLUMNS="200").stdout
        assert "Restored  The store was restored from a backup" in shown
        assert shell(*offered(shown, "resume$")).returncode == 0
        shell.up()
        assert client.run(full.run_id).wait(30).ok
