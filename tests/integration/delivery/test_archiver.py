import asyncio

from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman_dispatcher import archiver
from tests.support.processes import until


def test_it_goes_on_after_the_store_refused_it(own_server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(archiver, "IDLE_S", 0.01)
    settings = Settings(redis_url=own_server.url, archive_url=str(tmp_path / "archive"))

    async def check():
        store = Store.open(settings)
        task = asyncio.create_task(archiver.Archiver.of(store, settings).run_forever())
        await asyncio.to_thread(until, lambda: task.done() or refusals() > 1)
        assert task.cancel(), "the archiver had stopped"
        await asyncio.wait([task])
        await store.close()

    def refusals():
        return caplog.text.count("could not look for runs to archive")

    own_server.redis.execute_command("ACL", "SETUSER", "default", "-@scripting")
    asyncio.run(check())
