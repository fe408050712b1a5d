"""Caps for each tenant, and the money that runs share with it and with their ancestors."""

from dataclasses import dataclass
from types import NoneType
from typing import Literal

from roundsman.core.errors import Rejected
from roundsman.core.money import cap_in_micros, in_usd
from roundsman.core.tenants import checked_tenant
from roundsman.core.values import Data
from roundsman.store.header import RunHeader
from roundsman.store.keys import scope_of
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.redis.sockets import pairs

EVERY_TENANT = "*"
MAX_CAP = 10**9
PAGE = 500

Cap = float | Literal["none", "default"] | None
"""A number; "none" for no cap; "default" to follow `*`; or None to leave it as it is."""


class Grant(Reply):
    outcome: Literal["ok", "spent", "held", "fenced"]
    """`held` means that other runs hold the money, and may yet give it back; or that the run's
    batch has stopped for more."""
    micros: int = 0
    cap_of: str | None = None
    """Whose cap made it less than was asked for: an ancestor's id, `batch` or `tenant`."""


class TenantInfo(Data):
    tenant: str
    monthly_usd: float | None
    max_running: int | None
    max_queued: int | None
    spent_usd: float
    """In this UTC month."""
    held_usd: float
    running: int
    queued: int


@dataclass(frozen=True)
class Tenants:
    db: Database

    async def set(
        self,
        tenant: str,
        *,
        monthly_usd: Cap = None,
        max_running: Cap = None,
        max_queued: Cap = None,
    ) -> None:
        caps = {
            "monthly_micros": _stored("monthly_usd", monthly_usd, whole=False),
            "max_running": _stored("max_running", max_running, whole=True),
            "max_queued": _stored("max_queued", max_queued, whole=True),
        }
        given = {name: value for name, value in caps.items() if value is not None}
        scope = _scope(checked_tenant(tenant))
        await self.db.run(
            "tenants/set_caps", NoneType, durable=True, tenant=tenant, scope=scope, caps=given
        )

    async def info(self, tenant: str) -> TenantInfo:
        """With the caps that apply to it, its own or the defaults."""
        return (await self._infos([checked_tenant(tenant)]))[0]

    async def _infos(self, tenants: list[str]) -> list[TenantInfo]:
        scopes = [_scope(tenant) for tenant in (EVERY_TENANT, *tenants)]
        defaults, *own = map(
            pairs, await self.db.run("tenants/read", list[list[str]], scopes=scopes)
        )
        return [
            self._info(name, defaults | fields) for name, fields in zip(tenants, own, strict=True)
        ]

    def _info(self, tenant: str, fields: dict[str, str]) -> TenantInfo:
        number = {name: int(value) for name, value in fields.items() if value != "none"}
        monthly = number.get("monthly_micros")
        return TenantInfo(
            tenant=tenant,
            monthly_usd=None if monthly is None else in_usd(monthly),
            max_running=number.get("max_running"),
            max_queued=number.get("max_queued"),
            spent_usd=in_usd(number.get(f"spent:{self.db.month()}", 0)),
            held_usd=in_usd(number.get("held", 0)),
            running=number.get("running", 0),
            queued=number.get("queued", 0),
        )

    async def all(self) -> list[TenantInfo]:
        """Those that were given caps, or have usage this month."""
        sets = self.db.key("capped"), self.db.key("spenders", self.db.month())
        names = sorted(await self.db.call("SUNION", *sets))
        pages = (names[start : start + PAGE] for start in range(0, len(names), PAGE))
        return [info for page in pages for info in await self._infos(page)]

    async def reserve(self, lease: RunHeader, *, committed: int, least: int, most: int) -> Grant:
        """Hold from `least` to `most` micros more, under every cap that the run shares."""
        while True:
            month = self.db.month()
            grant = await self.db.run(
                "tenants/reserve",
                Grant,
                durable=True,  # or the commit of its hold could outlive it, and pass a shared cap
                id=lease.id,
                token=lease.token,
                month=month,
                committed=committed,
                least=least,
                most=most,
            )
            if month == self.db.month():  # or else the answer was about the wrong month's cap
                return grant


def _scope(tenant: str) -> str:
    return scope_of(None if tenant == EVERY_TENANT else tenant)


def _stored(name: str, cap: Cap, *, whole: bool) -> str | None:
    if cap is None or cap in ("none", "default"):
        return cap and str(cap)
    if isinstance(cap, str) or not 0 <= cap <= MAX_CAP or (whole and cap != int(cap)):
        kind = "a whole number" if whole else "an amount"
        raise Rejected(
            "invalid_cap", f"{name} must be {kind} from 0 to {MAX_CAP}, none or default."
        )
    return str(int(cap) if whole else cap_in_micros(cap))
