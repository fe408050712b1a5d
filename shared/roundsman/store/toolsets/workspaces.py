"""Which host has each of a run's sandboxes, and which workspace each of its users last saw."""

from dataclasses import dataclass
from typing import NamedTuple

from roundsman.store.redis.database import Database


class Placement(NamedTuple):
    host: str
    id: str
    """New at each move, so a host that comes back offers no stale files."""
    seen: str | None
    """The workspace that the user last worked in; failing that, the owner."""


@dataclass(frozen=True)
class SandboxPlacements:
    db: Database
    owner: str
    name: str
    user: str
    """The owner, or a descendant to which it has lent the sandbox."""

    async def place(self, host: str, agent: str, grace_ms: int) -> Placement:
        """Put the sandbox on this host, unless another has it that is not yet given up."""
        found = await self.db.run(
            "workspace_place",
            owner=self.owner,
            name=self.name,
            user=self.user,
            host=host,
            id=self.db.random_hex(8),
            agent=agent,
            grace_ms=grace_ms,
        )
        return Placement(*found)

    async def note_use(self, workspace: str) -> None:
        await self.db.run(
            "workspace_use", owner=self.owner, name=self.name, user=self.user, workspace=workspace
        )


def host_queue(host: str, agent: str) -> str:
    """One for each agent, since the workers of a host may serve different ones."""
    return f"host.{host}.{agent}"
