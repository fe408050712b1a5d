"""The store: one attribute for each duty."""

from roundsman.runtime.settings import Settings
from roundsman.store.access.key_check import KeyCheck
from roundsman.store.access.tokens import Tokens
from roundsman.store.access.vault import Vault
from roundsman.store.batches import Batches
from roundsman.store.breakers import Breakers
from roundsman.store.cron import Cron
from roundsman.store.fleet import Fleet
from roundsman.store.lists import Lists
from roundsman.store.outbox import Outbox
from roundsman.store.permits import Permits
from roundsman.store.redis.clock import Clock
from roundsman.store.redis.connection import AsyncConnection, BlockingConnection
from roundsman.store.redis.database import Database
from roundsman.store.redis.durability import DurabilitySettings
from roundsman.store.redis.endpoint import is_cluster
from roundsman.store.redis.server import Server
from roundsman.store.retention import Retention
from roundsman.store.runs import Runs
from roundsman.store.schedule import Schedule
from roundsman.store.tenants import Tenants
from roundsman.store.tenants.usage import UsageTotals
from roundsman.store.toolsets.notes import Notes
from roundsman.store.toolsets.sandboxes import Sandboxes
from roundsman.store.trends import Trends
from roundsman.store.trends.endings import Endings


class Store:
    def __init__(self, db: Database) -> None:
        self.db = db
        """Only `roundsman.store` may use this."""
        self.clock, self.random_hex, self.offload = db.clock, db.random_hex, db.offload
        self.each = db.each
        self.server = Server(db)
        self.runs = Runs(db)
        self.schedule = Schedule(db)
        self.cron = Cron(db)
        self.batches = Batches(db)
        self.fleet = Fleet(db)
        self.breakers = Breakers(db)
        self.permits = Permits(db)
        self.lists = Lists(db)
        self.tenants = Tenants(db)
        self.usage = UsageTotals(db)
        self.trends = Trends(db)
        self.endings = Endings(db)
        self.outbox = Outbox(db)
        self.retention = Retention(db)
        self.tokens = Tokens(db)
        self.vault = Vault(db)
        self.key_check = KeyCheck(db)
        self.notes = Notes(db)
        self.sandboxes = Sandboxes(db)

    @classmethod
    def open(cls, settings: Settings, *, blocking: bool = False) -> "Store":
        """Connect. With `blocking`, its coroutines never suspend, for `run_blocking`."""
        url = settings.store_url
        durability = DurabilitySettings(settings.prefix, settings.assume_durable, settings.replicas)
        connection = (
            BlockingConnection.to(url, durability) if blocking else AsyncConnection(url, durability)
        )
        db = Database(connection, settings.prefix, Clock())
        db.in_cluster, db.checks_durability = is_cluster(url), not settings.assume_durable
        return cls(db)

    async def pause(self, seconds: float) -> None:
        """Sleep in the way that suits the connection: blocking or awaited."""
        await self.db.connection.pause(seconds)

    async def close(self) -> None:
        await self.db.connection.close()
