"""Empties the outbox."""

from roundsman.settings import Settings
from roundsman.store.store import Store


class Courier:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store

    async def run_forever(self) -> None:
        """It carries nothing yet."""
