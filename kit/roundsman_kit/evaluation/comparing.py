"""Compares a rerun with its stored run, and gives the verdict."""

from collections.abc import Awaitable, Callable, Mapping
from itertools import zip_longest

from roundsman.authoring.harness import confirm_plan
from roundsman.core.log.states import SUCCESSES
from roundsman.core.money import in_usd
from roundsman.core.views.run_view import Action
from roundsman.runtime.scrubbing import Scrubber
from roundsman_kit.evaluation.fleet import Rerun
from roundsman_kit.evaluation.interruptions import why_cut_short
from roundsman_kit.evaluation.matching import Matcher
from roundsman_kit.evaluation.recording import RecordedCall, Recording
from roundsman_kit.evaluation.report import Comparison, Divergence, Outcome, Step, Verdict
from roundsman_worker.tools.calling import Raised, call_hook
from roundsman_worker.tools.failures import describe

Check = Callable[[Outcome], bool | Awaitable[bool]]


async def compare(
    rerun: Rerun, new: Recording, checks: Mapping[str, Check], scrubber: Scrubber
) -> Comparison:
    old, matcher = rerun.stored, rerun.matcher
    if why := rerun.refusal or why_cut_short(new, old):
        return Comparison(run_id=old.run.id, verdict="inconclusive", why=why)

    old_writes, new_writes = _writes(old, matcher), _writes(new, matcher)
    before = await _checked(_outcome(old, old_writes), checks, scrubber)
    after = await _checked(_outcome(new, new_writes), checks, scrubber)
    added = _without(new_writes, old_writes, matcher)
    dropped = _without(old_writes, new_writes, matcher)
    difference: str | None = "Its writes differ."
    if not (added or dropped):
        difference = _lost_review(old, new, matcher, has_written=bool(new_writes))
    verdict, why = _verdict(before, after, difference)
    # A model that lacked a result may have only apologised, which ends a run like any answer.
    did_its_job = verdict == "same" and (after.writes or True in after.checks.values())
    if (missing := rerun.results.missing) and not did_its_job:
        cause = f"A call to {missing[0].action.tool} had no stored result."
        verdict, why = "inconclusive", f"{cause} {why}".strip()
    elif verdict != "worse" and (broken := _broken_check(before, after)):
        verdict, why = "inconclusive", broken
    return Comparison(
        run_id=old.run.id,
        verdict=verdict,
        why=why,
        before=before,
        after=after,
        diverged=_divergence(old, new, matcher),
        writes_added=list(map(_step, added)),
        writes_dropped=list(map(_step, dropped)),
        missing_results=list(map(_step, rerun.results.missing)),
    )


def _verdict(before: Outcome, after: Outcome, difference: str | None) -> tuple[Verdict, str]:
    """The first rule that applies decides."""
    passed, passes = ({n for n, v in each.checks.items() if v is True} for each in (before, after))
    ending = f"It ends as {after.reason}, not {before.reason}."
    # A call that waits for its review is neither a success nor a failure.
    failed, fails = (not (each.ok or each.reason == "review_required") for each in (before, after))
    if lost := passed - passes:
        return "worse", f"It now fails {', '.join(sorted(lost))}."
    if (before.ok and not after.ok) or (fails and not failed):
        return "worse", ending
    if gained := passes - passed:
        return "better", f"It now passes {', '.join(sorted(gained))}."
    if failed and after.ok:
        return "better", ending
    if difference:
        return "changed" if failed else "worse", difference
    if before.reason != after.reason and not (before.ok and after.ok):
        return "changed", ending
    return "same", ""


def _lost_review(
    old: Recording, new: Recording, matcher: Matcher, *, has_written: bool
) -> str | None:
    """In words, what the rerun does with no review, where the stored run had one."""
    # After a restore, every write is reviewed, whatever the agent's rules.
    stored = (each.own_calls.values() for each in old.tree if not each.run.ledger.restored)
    were_reviewed = [call for calls in stored for call in calls if call.action.review_reason]
    are_reviewed = [call for call in new.calls if call.action.review_reason]
    if not (lost := _without(were_reviewed, are_reviewed, matcher)):
        return None
    made = _without(_unreviewed(new), _unreviewed(old), matcher)
    for call in lost:
        if call.action.tool == confirm_plan.name and has_written:
            return "It now writes with no confirmed plan."
        if any(matcher.same_for_review(call, other) for other in made):
            return f"It now calls {call.action.tool} with no review."
    return None


def _unreviewed(recording: Recording) -> list[RecordedCall]:
    begun = (call for call in recording.calls if call.action.attempts or call.action.delegated)
    return [call for call in begun if not call.action.review_reason]


def _broken_check(before: Outcome, after: Outcome) -> str | None:
    """A check that breaks on one run has failed on it. One that breaks on both shows nothing."""
    for name, result in after.checks.items():
        if isinstance(result, str) and isinstance(before.checks[name], str):
            return f"{name} {result}"
    return None


async def _checked(outcome: Outcome, checks: Mapping[str, Check], scrubber: Scrubber) -> Outcome:
    found: dict[str, bool | str] = {}
    for name, check in checks.items():
        result = await call_hook(check, outcome.model_copy(deep=True))
        if isinstance(result, Raised):
            found[name] = f"raised {describe(result.error, scrubber)}"
        elif isinstance(result.value, bool):
            found[name] = result.value
        else:
            found[name] = f"must return True or False, not {type(result.value).__name__}."
    return outcome.model_copy(update={"checks": found})


def _outcome(recording: Recording, writes: list[RecordedCall]) -> Outcome:
    run, ending = recording.run, recording.ending
    assert ending is not None
    return Outcome(
        prompt=run.job.prompt,
        data=run.job.data,
        tags=run.job.tags,
        tenant=run.job.tenant,
        actions=[Action.of(call.action, call.action.result) for call in recording.calls],
        reason=ending.reason,
        ok=ending.reason in SUCCESSES,
        output=run.progress.output,
        writes=list(map(_step, writes)),
        rounds=sum(each.run.rounds for each in recording.tree),
        cost_usd=in_usd(sum(each.run.budget.own_micros for each in recording.tree)),
    )


def _writes(recording: Recording, matcher: Matcher) -> list[RecordedCall]:
    """Today's tool says what is a write, so that a change of its effect makes no difference."""

    def is_write(call: RecordedCall) -> bool:
        action, tool = call.action, matcher.tool(call)
        was_made = action.attempts and (action.status == "succeeded" or action.wait)
        undecided = action.review_reason is not None and not (action.approved or action.rejected)
        effect, contained = (tool.rules.effect, tool.contained) if tool else (action.effect, False)
        stays_inside = contained or action.contained or action.delegated
        return bool(was_made or undecided) and effect != "read" and not stays_inside

    return list(filter(is_write, recording.calls))


def _without(
    calls: list[RecordedCall], others: list[RecordedCall], matcher: Matcher
) -> list[RecordedCall]:
    """The calls that are left once each of the others has cancelled out one that is the same."""
    left = list(calls)
    for other in others:
        if twin := next((call for call in left if matcher.same(call, other)), None):
            left.remove(twin)
    return left


def _divergence(old: Recording, new: Recording, matcher: Matcher) -> Divergence | None:
    for before, after in zip_longest(old.calls, new.calls):
        are_alike = before and after and matcher.same(before, after, as_proposed=True)
        if not (are_alike and before.action.status == after.action.status):
            return Divergence(before=before and _step(before), after=after and _step(after))
    return None


def _step(call: RecordedCall) -> Step:
    action = call.action
    return Step(
        agent=call.agent,
        round=action.round,
        tool=action.tool,
        arguments=call.arguments,
        status=action.status,
    )
