"""Each model's back-off and breaker, shared by the whole fleet."""

from dataclasses import dataclass
from typing import Literal

from roundsman.core.model import Model
from roundsman.core.values import digest
from roundsman.store.link import Link
from roundsman.store.replies import Gate, Header


@dataclass(frozen=True)
class Gates:
    link: Link

    async def enter(self, model: Model, lease: Header) -> Gate:
        wait_until_ms, breaker_open, probe_failed = await self.link.run(
            "gate_enter", gate=digest(model.origin), id=lease.id, token=lease.token
        )
        return Gate(wait_until_ms, bool(breaker_open), bool(probe_failed))

    async def report(
        self,
        model: Model,
        lease: Header,
        outcome: Literal["ok", "rate_limit", "unavailable"],
        retry_after_s: float | None = None,
    ) -> bool:
        """Return whether the breaker is open."""
        (breaker_open,) = await self.link.run(
            "gate_report",
            gate=digest(model.origin),
            model=model.spec,
            token=lease.token,
            op=self.link.random_hex(4),
            outcome=outcome,
            retry_after_ms=round(retry_after_s * 1000) if retry_after_s else None,
            jitter=self.link.random_fraction(),
        )
        return bool(breaker_open)
