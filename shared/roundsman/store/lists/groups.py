"""Whom a group of handoffs concerns. Reading it takes no longer as the group grows."""

from typing import NamedTuple

from roundsman.core.views.summary import HandoffSummary
from roundsman.store.keys import scope_of
from roundsman.store.redis.scripts import Reply
from roundsman.store.store import Store

NAMES_READ = 5


class Names(NamedTuple):
    commonest: list[str]
    others: int
    """How many more there are."""


class GroupNames(NamedTuple):
    agents: Names
    tenants: Names
    models: Names


class _Counted(Reply):
    commonest: str
    """A name on each line."""
    total: int

    def including(self, name: str | None) -> Names:
        """Handoffs of format 1 were not counted, so a group of those has only the name given."""
        names = self.commonest.split("\n") if self.total else [name] if name else []
        return Names(names, max(0, self.total - len(names)))


async def group_names(store: Store, member: HandoffSummary, tenant: str | None) -> GroupNames:
    """The names in a handoff's group, or in one tenant's part of it."""
    agents, tenants, models = await store.db.run(
        "lists/read_group_names",
        list[_Counted],
        scope=scope_of(tenant),
        group=member.group,
        most=NAMES_READ,
    )
    return GroupNames(
        agents.including(member.agent),
        tenants.including(member.tenant),
        models.including(member.model),
    )
