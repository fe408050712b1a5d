"""`evaluate`: runs stored jobs again on today's agent, with no effect, and compares the outcomes.

recording.py reads a run. fleet.py runs its job again, with the tools of stand_ins.py, which answer
from playback.py. comparing.py gives the verdict, unless interruptions.py says that there is none.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Annotated

from pydantic import Field, ValidationError

from roundsman import Agent, Client, Rejected, SetupError
from roundsman.core.errors import in_one_line
from roundsman.core.limits import Amount
from roundsman.core.moments import Moment
from roundsman.core.money import cap_in_micros
from roundsman.core.values import Data
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.embedded.store import using_store
from roundsman_kit.evaluation.comparing import Check, compare
from roundsman_kit.evaluation.fleet import RerunFleet
from roundsman_kit.evaluation.interruptions import why_no_baseline
from roundsman_kit.evaluation.recording import Recording
from roundsman_kit.evaluation.report import Comparison, Evaluation, Outcome
from roundsman_kit.evaluation.stand_ins import TenantKeys

__all__ = ["Comparison", "Evaluation", "Outcome", "evaluate"]


class _Bounds(Data):
    max_cost_usd: Amount
    limit: Annotated[int, Field(ge=1, le=10_000)]
    concurrency: Annotated[int, Field(ge=1, le=256)]
    max_inconclusive: Annotated[int, Field(ge=0)]


def evaluate(
    agent: Agent,
    *,
    max_cost_usd: float,
    client: Client | None = None,
    runs: Sequence[str] = (),
    since: Moment | None = None,
    until: Moment | None = None,
    tags: Mapping[str, str] | None = None,
    tenant: str | None = None,
    limit: int = 100,
    checks: Sequence[Check] = (),
    ignore: Sequence[str] = (),
    live_reads: bool = False,
    tenant_keys: bool = False,
    concurrency: int = 4,
    max_inconclusive: int = 0,
    on_progress: Callable[[int, int], None] = lambda ended, total: None,
) -> Evaluation:
    """Run the agent's stored jobs again: those of `runs`, or else the newest that match.

    No write is made, and the store is only read. It blocks, so async code gives it a thread.
    Raises `Rejected` if no run matches.
    """
    try:
        bounds = _Bounds(
            max_cost_usd=max_cost_usd,
            limit=limit,
            concurrency=concurrency,
            max_inconclusive=max_inconclusive,
        )
    except ValidationError as error:
        raise Rejected("invalid_limits", f"Cannot evaluate: {in_one_line(error)}.") from None
    if runs and (since or until or tags or tenant):
        raise Rejected("invalid_filter", "Name runs, or filter them, but not both.")
    named_checks, settings = _by_name(checks), Settings.load()

    with _connected(client, settings) as client, TemporaryDirectory(prefix="roundsman-") as home:
        store = client._async._store
        keys = TenantKeys(store, settings, allowed=tenant_keys)
        fleet = RerunFleet(agent, home, keys, ignore, live_reads=live_reads)
        found = [client.run(id).info() for id in dict.fromkeys(runs)] or client.runs(
            agent=agent.name, tenant=tenant, tags=tags, since=since, until=until, limit=bounds.limit
        )
        if not found:
            raise Rejected("no_such_run", f"No stored run of {agent.name} matches.")
        if other := next((run for run in found if run.agent != agent.name), None):
            raise Rejected("no_such_run", f"{other.id} is a run of {other.agent}.")
        compared = {run.id: run_blocking(_add(fleet, store, run.id)) for run in found}

        async def run_and_compare() -> float:
            cap_micros = cap_in_micros(bounds.max_cost_usd)
            for rerun, new in await fleet.run(cap_micros, bounds.concurrency, on_progress):
                comparison = await compare(rerun, new, named_checks, fleet.agents.scrubber)
                compared[comparison.run_id] = comparison
            return await fleet.spent_usd()

        spent_usd = asyncio.run(run_and_compare())
    return Evaluation(
        agent=agent.name,
        runs=list(filter(None, compared.values())),
        spent_usd=spent_usd,
        max_cost_usd=bounds.max_cost_usd,
        max_inconclusive=bounds.max_inconclusive,
    )


async def _add(fleet: RerunFleet, store: Store, run_id: str) -> Comparison | None:
    """Give the fleet a stored run, or else return why it is skipped."""
    try:
        stored = await Recording.read(store, run_id)
        if (why := why_no_baseline(stored)) is None:
            fleet.add(stored, await store.runs.files(run_id) if stored.run.job.attachments else {})
            return None
    except Rejected as refusal:  # it was erased meanwhile
        why = refusal.message
    return Comparison(run_id=run_id, verdict="skipped", why=why)


def _by_name(checks: Sequence[Check]) -> dict[str, Check]:
    named: dict[str, Check] = {}
    for check in checks:
        if not callable(check):
            raise SetupError(f"A check must be a function, not {type(check).__name__}.")
        name = getattr(check, "__name__", type(check).__name__)
        named[f"{name} {len(named) + 1}" if name in named else name] = check
    return named


@contextmanager
def _connected(client: Client | None, settings: Settings) -> Iterator[Client]:
    if client:
        yield client
        return
    with using_store(settings), Client() as own:
        yield own
