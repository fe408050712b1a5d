"""The embedded store, and the program behind it."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from roundsman import SetupError
from roundsman.runtime.settings import Settings
from roundsman_kit.embedded import store
from roundsman_kit.embedded.store import using_store


def test_it_is_private_and_durable(tmp_path):
    settings = Settings(home=tmp_path / ("deep " * 30))
    wanted = {"port": "0", "appendonly": "yes", "appendfsync": "always"}
    wanted |= {"maxmemory-policy": "noeviction", "unixsocketperm": "700"}
    with using_store(settings, create=True), redis.from_url(settings.store_url) as client:
        assert client.config_get(*wanted) == wanted
    settings.socket_path.parent.rmdir()


def test_users_who_come_and_go_lose_no_write(tmp_path):
    settings = Settings(home=tmp_path)

    def visit(_):
        with using_store(settings, create=True), redis.from_url(settings.store_url) as client:
            return client.incr("visits")

    with ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(visit, range(30))) == list(range(1, 31))
    assert visit(None) == 31


def test_a_socket_folder_that_others_can_enter_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    settings = Settings(home=tmp_path / ("deep" * 30))
    settings.socket_path.parent.mkdir()
    settings.socket_path.parent.chmod(0o755)
    with pytest.raises(SetupError, match="not private"), using_store(settings, create=True):
        pass


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "roundsman"


def test_an_interrupted_install_is_done_again_and_only_once(empty_cache, monkeypatch, capsys):
    async def install(prefix):
        prefix.mkdir()

    monkeypatch.setattr(store, "_install", install)
    (empty_cache / "valkey" / "half").mkdir(parents=True)
    assert store.find_server() == store.find_server()
    assert not (empty_cache / "valkey" / "half").exists()
    assert capsys.readouterr().err.count("Installing") == 1
