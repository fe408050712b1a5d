"""Logs each verdict, and what follows from it."""

from roundsman.core import log
from roundsman.core.delegation import CIRCULAR, is_circular
from roundsman.core.ledger import ActionState
from roundsman.core.money import cost_in_micros
from roundsman_worker.steps.validate import (
    Ruling,
    Valid,
    as_shown_to_a_person,
    equal_read,
    judge,
    parse_call,
    unpinned_defaults,
)
from roundsman_worker.workplace import Round

COUNTED = ("allow", "refuse", "inherit")
"""The verdicts whose outcomes count towards the repetition rule."""


async def gather_reviews(round: Round) -> None:
    """Find the turn's other calls that need a person, so that one handoff covers them all."""
    for action in round.run.open_actions:
        if action.status == "planned" and not (action.tries or action.cleared):
            call = parse_call(round, action)
            if not isinstance(call, Valid) or call.tool.preview:
                continue  # a preview may rest on the calls before it, so it waits for its turn
            if (ruling := await judge(round, call)).verdict == "review":
                record(round, action, ruling, call)


def record(round: Round, action: ActionState, ruling: Ruling, call: Valid | None) -> None:
    run, verdict, why = round.run, ruling.verdict, ruling.why
    made = run.standing_write(action, call.fingerprint) if call else None  # the verdict uses it up
    version = round.served.manifest.versions.agent
    if verdict == "invalid" and action.approved and action.judged_by != version:
        verdict = "deny"  # the model is not to blame, so it must not be left to end the run
        why = f"The tool has changed since this call was approved. {why}"
    was_approved = action.approved
    arguments, shown = action.arguments, None
    if call and verdict in ("review", "deny"):  # a person may let either run
        arguments, shown = as_shown_to_a_person(round, call)
        why = f"{why} {unpinned_defaults(round, call)}".strip()
    round.add(
        log.Judged(
            action_id=action.id,
            verdict=verdict,
            why=why,
            estimate_micros=cost_in_micros(call.tool.rules.cost_usd) if call else 0,
            agent_version=version,
            fingerprint=call.fingerprint if call and verdict in COUNTED else None,
            polls=bool(call and call.tool.rules.polls and verdict == "allow"),
            preview=ruling.preview,
            arguments=None if arguments == action.arguments else arguments,
            shown=shown,
        )
    )
    match verdict:
        case "review" if run.stop is None:
            detail = f"A call to {action.tool} waits for a person: {why}"
            round.add(log.Stop(reason="review_required", detail=detail))
        case "deny":
            round.add(action.closed("denied", error=f"Denied: {why}"))
            if was_approved or run.streaks.denials > run.limits.max_denials:
                detail = f"A call to {action.tool} was denied: {why}"
                round.add(log.Stop(reason="policy_denied", detail=detail, limit_hit="max_denials"))
        case "invalid":
            round.add(action.closed("failed", error=why))
        case "refuse":
            round.add(action.closed("blocked", error=why))
        case "block" if call and call.tool.delegates and is_circular(run, action.tool):
            round.add(action.closed("blocked", error=why))
            round.add(log.Stop(reason="non_progress", detail=why, limit_hit=CIRCULAR))
        case "block":
            detail = f"The model proposed the same call to {action.tool} again, with nothing new."
            round.add(action.closed("blocked", error=why))
            round.add(log.Stop(reason="non_progress", detail=detail))
        case "inherit" if made and made.status == "succeeded":
            round.add(action.closed("succeeded", result=made.result))
        case "inherit":
            round.add(action.closed("blocked", error=f"{why} Nobody knows whether it took effect."))
        case "reuse" if call and (twin := equal_read(round, call)):
            round.add(action.closed(twin.status, result=twin.result, error=twin.error))
