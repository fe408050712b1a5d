"""Each model's breaker, and each credential's rate limits on it, shared by the whole fleet.

A `credential` is a name for the key in use that reveals nothing of it. With no key, it is empty.
"""

from dataclasses import dataclass
from typing import Literal

from roundsman.core.model import Model
from roundsman.core.values import digest
from roundsman.store.redis.database import Database
from roundsman.store.runs.header import Gate, RunHeader


@dataclass(frozen=True)
class Breakers:
    db: Database

    async def enter(self, model: Model, lease: RunHeader, credential: str = "") -> Gate:
        wait_until_ms, breaker_open, probe_failed = await self.db.run(
            "gate_enter",
            gate=digest(model.origin),
            account=_account(model, credential),
            id=lease.id,
            token=lease.token,
        )
        return Gate(wait_until_ms, bool(breaker_open), bool(probe_failed))

    async def pace(self, model: Model, credential: str, call: str, tokens: int) -> int | None:
        """Count a call against the model's rate limits, or return when to ask again."""
        limits = {"rpm": model.requests_per_minute, "tpm": model.tokens_per_minute}
        account = _account(model, credential)
        found = await self.db.run(
            "pace", durable=False, account=account, call=call, tokens=tokens, **limits
        )
        return found[0] and int(found[0])

    async def correct_pace(
        self, model: Model, credential: str, call: str, used_tokens: int
    ) -> None:
        await self.db.run("pace", account=_account(model, credential), call=call, used=used_tokens)

    async def report(
        self,
        model: Model,
        lease: RunHeader,
        outcome: Literal["ok", "rate_limit", "unavailable"],
        retry_after_s: float | None = None,
        credential: str = "",
    ) -> bool:
        """Return whether the breaker is open."""
        (breaker_open,) = await self.db.run(
            "gate_report",
            gate=digest(model.origin),
            account=_account(model, credential),
            model=model.spec,
            token=lease.token,
            op=self.db.random_hex(4),
            outcome=outcome,
            retry_after_ms=round(retry_after_s * 1000) if retry_after_s else None,
            jitter=self.db.random_fraction(),
        )
        return bool(breaker_open)


def _account(model: Model, credential: str) -> str:
    return digest([model.origin, credential])
