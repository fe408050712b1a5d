"""The store, by duty. Each group is typed calls to the Lua files of the same names."""

from roundsman.runtime.settings import Settings
from roundsman.store.access.tokens import Tokens
from roundsman.store.breakers import Breakers
from roundsman.store.fleet import Fleet
from roundsman.store.lists import Lists
from roundsman.store.outbox import Outbox
from roundsman.store.redis.clock import Clock
from roundsman.store.redis.connection import AsyncConnection, BlockingConnection
from roundsman.store.redis.database import Database
from roundsman.store.redis.durability import DurabilitySettings
from roundsman.store.redis.endpoint import is_cluster
from roundsman.store.redis.server import Server
from roundsman.store.runs import Runs
from roundsman.store.schedule import Schedule
from roundsman.store.tenants import Tenants
from roundsman.store.tenants.usage import UsageTotals


class Store:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.clock = db.clock
        self.server = Server(db)
        self.runs = Runs(db)
        self.schedule = Schedule(db)
        self.fleet = Fleet(db)
        self.breakers = Breakers(db)
        self.lists = Lists(db)
        self.outbox = Outbox(db)
        self.usage = UsageTotals(db)
        self.tenants = Tenants(db)
        self.tokens = Tokens(db)

    @classmethod
    def open(cls, settings: Settings, *, blocking: bool = False) -> "Store":
        url = settings.store_url
        terms = DurabilitySettings(settings.prefix, settings.assume_durable, settings.replicas)
        connection = BlockingConnection.to(url, terms) if blocking else AsyncConnection(url, terms)
        return cls(Database(connection, settings.prefix, Clock(), in_cluster=is_cluster(url)))

    async def close(self) -> None:
        await self.db.connection.close()
