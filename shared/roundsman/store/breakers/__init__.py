"""Each model's circuit breaker, and each credential's rate limits on it, for the whole fleet."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from roundsman.core.model import Model
from roundsman.core.values import digest
from roundsman.store.header import RunHeader
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply


class BreakerState(Reply):
    wait_until_ms: int | None = None
    """None if the model may be called now."""
    is_open: bool = False
    probe_failed: bool = False


CLOSED = BreakerState()


@dataclass(frozen=True)
class Breakers:
    """A `credential` names the key in use, and reveals nothing of it. With no key, it is empty."""

    db: Database

    async def check(self, model: Model, lease: RunHeader, credential: str = "") -> BreakerState:
        if not lease.any_model_paused:
            return CLOSED
        return await self.db.run(
            "breakers/check",
            BreakerState,
            **breaker_ids(model.origin, credential),
            id=lease.id,
            token=lease.token,
        )

    async def report(
        self,
        model: Model,
        lease: RunHeader,
        outcome: Literal["rate_limit", "unavailable"],
        retry_after_s: float | None = None,
        credential: str = "",
    ) -> bool:
        """Record a failed call, and return whether the breaker is open."""
        return await self.db.run(
            "breakers/report",
            bool,
            **breaker_ids(model.origin, credential),
            model=model.spec,
            token=lease.token,
            op=self.db.random_hex(4),
            outcome=outcome,
            retry_after_ms=round(retry_after_s * 1000) if retry_after_s else None,
            jitter=self.db.random_fraction(),
        )

    async def rate_limit(
        self,
        model: Model,
        credential: str,
        call: str,
        tokens: int,
        *,
        is_final: bool = False,
        in_batch: bool = False,
    ) -> int:
        """Count a call against the model's rate limits. Return 0, or else when to ask again.

        With `is_final`, it only corrects the tokens of a call that was counted before.
        """
        return await self.db.run(
            "breakers/rate_limit",
            int,
            account=breaker_ids(model.origin, credential)["account"],
            call=call,
            tokens=tokens,
            used=tokens if is_final else None,
            in_batch=in_batch,
            rpm=model.requests_per_minute,
            tpm=model.tokens_per_minute,
        )


@lru_cache(maxsize=1024)
def breaker_ids(origin: str, credential: str) -> dict[str, Any]:
    return {"breaker": digest(origin), "account": digest([origin, credential])}
