"""What a stopped run needs in order to go on, so that no resume is sure to stop again at once."""

from collections.abc import Mapping

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.log import RunEnded
from roundsman.core.log.states import SUCCESSES
from roundsman.core.money import in_usd
from roundsman.core.rules import endings
from roundsman.core.state.run import Run
from roundsman.core.values import Json

LIMITS_THAT_MUST_RISE = (
    "max_rounds",
    "max_cost_usd",
    "max_input_tokens",
    "max_tool_calls",
    "max_seconds",
)


def shortfalls(run: Run, ending: RunEnded) -> dict[str, float]:
    """Each limit that is too low for the run's next step, with the least total that would do."""
    budget, needs = run.budget, {ending.limit_hit: ending.needs or 0}
    least = {
        "max_rounds": run.rounds - run.uncounted_rounds + 1,
        "max_cost_usd": in_usd(budget.spent_micros + needs.get("max_cost_usd", 0)),
        "max_input_tokens": budget.usage.input_tokens + needs.get("max_input_tokens", 0),
        "max_seconds": (budget.used_ms + 1) / 1000,
    }
    totals = vars(run.limits)
    return {name: n for name, n in least.items() if totals[name] is not None and totals[name] < n}


def suggested_limits(run: Run, ending: RunEnded) -> dict[str, float]:
    """New totals to resume with, for the limit that was hit and any other that is used up."""
    short = shortfalls(run, ending)
    if run.budget.spent_micros and run.budget.free_micros <= 0:
        short.setdefault("max_cost_usd", 0)
    return {
        name: suggested_total(total, short.get(name, 0))
        for name, total in run.limits
        if name in short or (name == ending.limit_hit and name in LIMITS_THAT_MUST_RISE)
    }


def suggested_total(total: float, least: float) -> float:
    """Twice the total, or if that would not do, about twice the least that would."""
    doubled = 2 * total or 1
    return doubled if doubled >= least else float(f"{2 * least:.2g}")


def check_can_go_on(run: Run, ending: RunEnded, before: Limits) -> None:
    """Refuse limits that would stop a run again. It has just been resumed from `ending`."""
    stop, hit = endings.due_stop(run), ending.limit_hit
    has_work = (run.needs_turn or run.ledger.open) and not (stop and stop.reason in SUCCESSES)
    short = shortfalls(run, ending) if has_work else {}
    if not run.needs_turn:  # an open call is made, even after the last round
        short.pop("max_rounds", None)
    wanted = {name: f"to at least {_exact(least)}" for name, least in short.items()}
    if hit in LIMITS_THAT_MUST_RISE:
        old, new = getattr(before, hit), getattr(run.limits, hit)
        if new is not None and new <= old >= short.get(hit, 0):
            wanted[hit] = f"above {_exact(old)}"
    if wanted:
        raises = " and ".join(f"{name} {how}" for name, how in wanted.items())
        message = f"To resume, raise {raises}: the run would stop again at once."
        raise Rejected("limit_not_raised", message)


def without_lowering(limits: Limits, totals: Mapping[str, Json]) -> dict[str, Json]:
    """Those of `totals` that are no stricter than these limits."""
    strictest = limits.tightest(totals)
    return {name: n for name, n in totals.items() if vars(strictest)[name] == vars(limits)[name]}


def calls_to_retry(run: Run) -> tuple[str, ...]:
    """The last turn's calls that surely failed, and that no later write has overtaken."""
    failed: list[str] = []
    for action in run.ledger.latest if run.state == "tool_exhausted" else ():
        if (action.status == "succeeded" or action.wait) and action.effect != "read":
            failed.clear()
        elif action.status == "failed" and action.attempts and not action.is_passed:
            failed += [] if action.in_doubt or action.delegated else [action.id]
    return tuple(failed)


def _exact(amount: float) -> str:
    return f"{amount:.6f}".rstrip("0").rstrip(".")
