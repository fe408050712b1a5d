"""The hours and days by which commits count. counting.lua describes what they hold."""

from collections import Counter
from collections.abc import Iterator, Sequence

from roundsman.core.views.trend import DAY_HOURS, Counts, Hours
from roundsman.store.keys import SERIES_SEPARATOR, scope_of
from roundsman.store.redis.database import Database
from roundsman.store.redis.sockets import pairs


def split(hours: Hours) -> Iterator[Hours]:
    """The fewest buckets that make up the span: whole days, and the hours around them."""
    first, end = hours
    while first < end:
        is_whole_day = first % DAY_HOURS == 0 and first + DAY_HOURS <= end
        yield (bucket := Hours(first, first + (DAY_HOURS if is_whole_day else 1)))
        first = bucket.end


def name_of(bucket: Hours) -> str:
    return f"h{bucket.first}" if bucket.end - bucket.first == 1 else f"d{bucket.first // DAY_HOURS}"


async def read_counts(
    db: Database, buckets: Sequence[Hours], tenant: str | None, agent: str | None
) -> dict[Hours, Counts]:
    scope = scope_of(tenant)

    async def read(bucket: Hours) -> Counts:
        stored = pairs(await db.call("HGETALL", db.key("trend", f"{scope}:{name_of(bucket)}")))
        stored.pop("listed", None)
        counts = {tuple(field.split(SERIES_SEPARATOR)): int(n) for field, n in stored.items()}
        return Counter({series: n for series, n in counts.items() if agent in (None, series[1])})

    return dict(zip(buckets, await db.each(read, buckets), strict=True))
