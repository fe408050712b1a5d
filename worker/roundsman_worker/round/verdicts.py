"""Validate: whether a proposed call may run, judged against the run as it now stands."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from roundsman.authoring.agent import Allow, Deny, Review
from roundsman.authoring.scripted import Call
from roundsman.authoring.signature import Arguments, BadArguments, wanted_by, with_values
from roundsman.authoring.tools import Tool
from roundsman.core import log
from roundsman.core.log import VerdictKind
from roundsman.core.money import cost_in_micros
from roundsman.core.rules import sub_agents
from roundsman.core.rules.sub_agents import CIRCULAR, is_circular
from roundsman.core.secret_paths import value_at
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Json, digest, encodable, one_line
from roundsman_worker.round.context import Round
from roundsman_worker.secret_arguments import unseal
from roundsman_worker.tools.calling import Raised, call_hook
from roundsman_worker.tools.results import log_failure

MAX_WHY_CHARS = 1000


@dataclass(slots=True)
class ValidCall:
    """A call to a tool that exists, with arguments that fit it."""

    action: ActionState
    tool: Tool[..., Any]
    arguments: Arguments
    fingerprint: str
    given: dict[str, Json]
    """The arguments as they were written, with their secrets."""

    def values_for_hook(self) -> dict[str, Any]:
        """Copies, so that a hook cannot change the call behind the ledger's back."""
        return deepcopy(self.arguments.values)


@dataclass(slots=True)
class Verdict:
    verdict: VerdictKind
    why: str = ""
    preview: str | None = None


ALLOW = Verdict("allow")


def parse_call(round: Round, action: ActionState) -> ValidCall | Verdict:
    tool = round.tools.get(action.tool)
    if tool is None:
        return Verdict("deny", f"There is no tool named {action.tool!r}.")
    if action.call.fault:
        return Verdict("invalid", f"The arguments are {action.call.fault}.")
    given: dict[str, Json] | None = action.arguments
    pepper = None
    if tool.signature.has_secrets or action.call.sealed:
        given, pepper = unseal(round, action, tool.signature.schema), round.worker.sealer.pepper
    if given is None:
        return Verdict("invalid", "A secret argument is masked: send its real value.")
    try:
        arguments = tool.signature.read(given)
        fingerprint = digest([tool.name, arguments.canonical, pepper])
        return ValidCall(action, tool, arguments, fingerprint, given)
    except Exception as error:  # a validator of the user's may raise anything
        why = error if isinstance(error, BadArguments) else type(error).__name__
        return Verdict("invalid", _fit(round, f"Bad arguments: {why}"))


async def judge(round: Round, call: ValidCall) -> Verdict:
    """A denial comes first, and nobody is asked to review a call that could not run anyway."""
    step = round.run.step
    if (
        step
        and step.only is not None
        and call.tool.name not in (*step.only, round.served.recall.name)
    ):
        return Verdict("refuse", f"{call.tool.name} may not be used at this step.")
    if round.run.standing_write(call.action, call.fingerprint):
        return Verdict("inherit", "The run that this one was forked from has made this very call.")
    policy = await _ask_policy(round, call)
    action = call.action
    as_shown = (action.approved or action.allowed_by_person) and is_as_shown(round, call)
    if policy.verdict == "deny" and not (action.allowed_by_person and as_shown):
        return policy
    if refusal := _check_history(round, call):
        return refusal
    if action.approved and as_shown:
        return Verdict("allow", "A reviewer approved it.")
    if action.approved:
        return Verdict("review", "The tool has changed since this call was approved.")
    reviews = (policy, _check_earlier_writes(round.run, call.tool))
    if whys := [each.why for each in reviews if each.verdict == "review"]:
        return Verdict("review", " ".join(whys))
    return await _ask_approval(round, call)


def has_changed(round: Round, call: ValidCall) -> bool:
    """Whether a deploy has changed the values of a call since it was allowed."""
    action, version = call.action, round.served.manifest.versions.agent
    return action.judged_by != version and action.fingerprint != call.fingerprint


def as_shown_to_a_person(round: Round, call: ValidCall) -> tuple[dict[str, Json], str]:
    """The arguments with their defaults written out, so that no deploy can change those.

    With them, a digest of what they mean to the tool.
    """
    found = call.tool.signature.defaults(call.given)
    defaults = {
        path: value
        for path, value in found.items()
        # A secret is not shown, and there is no place for a default inside a masked one.
        if round.scrubber.json(value) == value
        and isinstance(value_at(call.action.arguments, path[:-1]), dict)
    }
    given = with_values(call.given, defaults)
    return with_values(call.action.arguments, defaults), _meaning(round, call, given)


def unpinned_defaults(round: Round, call: ValidCall) -> str:
    """A sentence on the defaults that cannot be written as arguments, such as converted ones."""
    signature = call.tool.signature
    pinned, omitted = signature.defaults(call.given), signature.omitted(call.given)
    told = [
        f"{'.'.join(map(str, path))}={value!r}"  # the repr of a secret type is masked
        for path, value in omitted.items()
        if path not in pinned
    ]
    return _fit(round, f"By default it runs with {', '.join(told)}.") if told else ""


def is_as_shown(round: Round, call: ValidCall) -> bool:
    """Whether the call would run with the values that a person saw, or wrote."""
    action = call.action
    if action.shown not in (None, _meaning(round, call, call.given)):
        return False
    if action.judged_by == round.served.manifest.versions.agent:
        return True
    # The digest covers the defaults that cannot be written out. An edited call has no digest.
    signature = call.tool.signature
    return not (signature.defaults if action.shown else signature.omitted)(call.given)


def _meaning(round: Round, call: ValidCall, given: dict[str, Json]) -> str:
    signature = call.tool.signature
    first, second = signature.read(given).canonical, signature.read(given).canonical
    # A value that differs from one reading to the next, such as the time, could never be approved.
    steady = {name: value for name, value in first.items() if value == second[name]}
    is_secret = signature.has_secrets or call.action.call.sealed
    return digest([steady, round.worker.sealer.pepper if is_secret else None])


def _check_earlier_writes(run: Run, tool: Tool[..., Any]) -> Verdict:
    if tool.rules.effect == "read" or tool.contained or tool.delegates:
        return ALLOW
    if run.restored:
        return Verdict(
            "review", "The store was restored: this may have been done since the backup."
        )
    if tool.name in run.writes_to_review:
        return Verdict("review", f"The run that this one was forked from already used {tool.name}.")
    return ALLOW


def equal_read(round: Round, call: ValidCall) -> ActionState | None:
    """An equal call earlier in this turn, with only reads since."""
    found, step = None, round.run.steps[-1]
    if call.tool.rules.effect != "read" or call.fingerprint not in step.fingerprints:
        return None
    for action in step.actions:
        if action is call.action:
            break
        if action.effect not in (None, "read"):
            found = None
        elif action.fingerprint == call.fingerprint and (action.attempts or action.cleared):
            found = action
    return found


def _check_history(round: Round, call: ValidCall) -> Verdict | None:
    run, rules = round.run, call.tool.rules
    if twin := equal_read(round, call):
        return Verdict("reuse", f"The same as {twin.id}.")
    if not rules.polls and run.repetition.is_stuck(call.fingerprint):
        return Verdict("block", "This call gave the same result twice, and nothing is new since.")
    if not (rules.polls or rules.repeatable) and run.repetition.last_write == call.fingerprint:
        return Verdict("refuse", "This very call has just succeeded, so it was not made again.")
    is_counted = rules.max_calls is None or call.action.attempts
    if not is_counted and _calls_so_far(run, rules.name) >= (rules.max_calls or 0):
        return Verdict("refuse", f"{rules.name} has had all its {rules.max_calls} calls.")
    return _check_delegation(round, call) if call.tool.delegates else None


def _calls_so_far(run: Run, tool: str) -> int:
    on_their_way = (a.tool == tool and a.cleared and not a.attempts for a in run.open_actions)
    return run.calls[tool] + sum(on_their_way)


def _check_delegation(round: Round, call: ValidCall) -> Verdict | None:
    name = call.tool.name
    if sub_agents.is_circular(round.run, name):
        return Verdict("block", f"{round.run.job.agent} delegated to {name}, which waits for it.")
    if any(begun.fingerprint == call.fingerprint for begun in round.run.delegations):
        return Verdict("refuse", f"{name} has just been given this very task.")
    room = round.worker.roster[name].manifest.max_prompt_chars
    if room is not None and len(call.arguments.values["task"]) > room:
        return Verdict("invalid", f"The task may have at most {room} characters.")
    why = sub_agents.why_not_delegate(round.run)
    return Verdict("refuse", why) if why else None


async def _ask_policy(round: Round, call: ValidCall) -> Verdict:
    served = round.served
    if (policy := served.agent.policy) is None or call.tool in (
        served.recall,
        *served.harness_tools,
    ):
        return ALLOW
    ending = await call_hook(policy, Call(call.tool.name, **call.values_for_hook()), round.view())
    if isinstance(ending, Raised):
        log_failure("policy raised", ending.error, round.scrubber)
        return Verdict("deny", f"The policy raised {type(ending.error).__name__}.")
    match ending.value:
        case Allow():
            return ALLOW
        case Deny(why):
            return Verdict("deny", _fit(round, why))
        case Review(why):
            return Verdict("review", _fit(round, why))
    return Verdict("deny", "The policy returned none of Allow(), Deny(why) and Review(why).")


async def _ask_approval(round: Round, call: ValidCall) -> Verdict:
    needed = call.tool.rules.approval
    if callable(needed):
        ending = await call_hook(needed, **wanted_by(needed, call.values_for_hook()))
        if not isinstance(ending, Raised):
            try:
                needed = bool(ending.value)
            except Exception as error:  # an array, for one, has no truth value
                ending = Raised(error)
        if isinstance(ending, Raised):
            log_failure("approval rule raised", ending.error, round.scrubber, tool=call.tool.name)
            return Verdict("review", f"Its approval rule raised {type(ending.error).__name__}.")
    return Verdict("review", "It needs approval.") if needed else ALLOW


def _fit(round: Round, why: Json) -> str:
    return one_line(round.scrubber.text(encodable(str(why))), MAX_WHY_CHARS)


COUNTED = ("allow", "refuse", "inherit")
"""The verdicts whose outcomes count towards the repetition rule."""


async def gather_reviews(round: Round) -> None:
    """Find the turn's other calls that need a person, so that one handoff covers them all."""
    for action in round.run.open_actions:
        if action.status == "planned" and not (action.tries or action.cleared):
            call = parse_call(round, action)
            if not isinstance(call, ValidCall) or call.tool.preview:
                continue  # a preview may rest on the calls before it, so it waits for its turn
            if (ruling := await judge(round, call)).verdict == "review":
                record(round, action, ruling, call)


def record(round: Round, action: ActionState, ruling: Verdict, call: ValidCall | None) -> None:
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
        log.CallValidated(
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
