"""Which host has each of a run's sandboxes, and which workspace each of its users last saw."""

from dataclasses import dataclass
from types import NoneType

from typing_extensions import TypedDict

from roundsman.core.manifest import HOST_QUEUE
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply


class SandboxRef(TypedDict):
    owner: str
    """The run whose sandbox it is."""
    name: str
    user: str
    """The owner, or a descendant to which it has lent the sandbox."""


class Placement(Reply):
    host: str
    id: str
    """It is new at each move, so a host that comes back offers no stale files."""
    seen: str | None = None
    """The workspace that the user last worked in, or else the owner."""


@dataclass(frozen=True)
class Sandboxes:
    db: Database

    async def place(self, sandbox: SandboxRef, host: str, agent: str, grace_ms: int) -> Placement:
        """Put the sandbox on this host, unless another has it that is not yet given up."""
        return await self.db.run(
            "toolsets/place_sandbox",
            Placement,
            host=host,
            id=self.db.random_hex(8),
            agent=agent,
            grace_ms=grace_ms,
            **sandbox,
        )

    async def note_use(self, sandbox: SandboxRef, workspace: str) -> None:
        await self.db.run("toolsets/use_workspace", NoneType, workspace=workspace, **sandbox)


def host_queue(host: str, agent: str) -> str:
    """A host's own queue. Each agent has one, since a host's workers may serve different ones."""
    return f"{HOST_QUEUE}{host}.{agent}"
