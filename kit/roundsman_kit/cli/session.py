"""A command's connection to the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from roundsman import Client, Packet, RunHandle, TraceRow
from roundsman.client.traces import own_trace
from roundsman.core.log import MessageReceived
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.runs import run_id_of
from roundsman.store.store import Store
from roundsman_kit.cli.options import load_settings
from roundsman_kit.cli.terminal import err
from roundsman_kit.embedded.registrations import is_served
from roundsman_kit.embedded.store import using_store


@dataclass(frozen=True)
class Session:
    """An open store and client, with lookups that take a run's id or a packet's."""

    settings: Settings
    store: Store
    client: Client

    def run(self, run_or_packet: str) -> RunHandle:
        return self.client.run(run_id_of(run_or_packet) or run_or_packet)

    def packet(self, run_or_packet: str) -> Packet | None:
        """The packet with that id, or the run's current packet. None if the run is live."""
        if run_id_of(run_or_packet):
            return self.client.packet(run_or_packet)
        return self.client.run(run_or_packet).packet()

    def own_trace(self, run_id: str) -> list[TraceRow]:
        return run_blocking(own_trace(self.store, run_id))

    def unread(self, run_id: str) -> list[MessageReceived]:
        """The messages that the run has not read yet."""
        runs = self.store.runs
        return run_blocking(
            runs.inbox(run_id, run_blocking(runs.header(run_id)).messages_read)
        ).messages

    def warn_if_no_fleet(self, agent: str) -> None:
        if not self.settings.redis_url and not is_served(self.store, agent):
            err.line(f"No worker serves {agent} yet. To start one, run `roundsman up APP`.")


@contextmanager
def open_session(*, create: bool = False) -> Iterator[Session]:
    """Connect to the store. With `create`, make an embedded store if there is none yet."""
    settings = load_settings()
    with using_store(settings, create=create):
        store = Store.open(settings, blocking=True)
        with Client(store=store) as client:
            yield Session(settings, store, client)
