"""The store, by duty. Each group is typed calls to the Lua files of the same names."""

from roundsman.settings import Settings
from roundsman.store.clock import Clock
from roundsman.store.connection import AsyncConnection, BlockingConnection
from roundsman.store.durability import Terms
from roundsman.store.endpoint import is_cluster
from roundsman.store.fleet import Fleet
from roundsman.store.gates import Gates
from roundsman.store.link import Link
from roundsman.store.lists import Lists
from roundsman.store.outbox import Outbox
from roundsman.store.runs import Runs
from roundsman.store.schedule import Schedule
from roundsman.store.server import Server
from roundsman.store.tenants import Tenants
from roundsman.store.tokens import Tokens
from roundsman.store.usage import Usage


class Store:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.clock = link.clock
        self.server = Server(link)
        self.runs = Runs(link)
        self.schedule = Schedule(link)
        self.fleet = Fleet(link)
        self.gates = Gates(link)
        self.lists = Lists(link)
        self.outbox = Outbox(link)
        self.usage = Usage(link)
        self.tenants = Tenants(link)
        self.tokens = Tokens(link)

    @classmethod
    def open(cls, settings: Settings, *, blocking: bool = False) -> "Store":
        url = settings.store_url
        terms = Terms(settings.prefix, settings.assume_durable, settings.replicas)
        connection = BlockingConnection.to(url, terms) if blocking else AsyncConnection(url, terms)
        return cls(Link(connection, settings.prefix, Clock(), in_cluster=is_cluster(url)))

    async def close(self) -> None:
        await self.link.connection.close()
