"""Verdicts: whether a proposed call may run, given the run as it now stands."""

from collections.abc import Iterator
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
from roundsman_worker.scope import RunScope
from roundsman_worker.secret_arguments import unseal
from roundsman_worker.tools.calling import Raised, call_hook
from roundsman_worker.tools.failures import log_failure

MAX_WHY_CHARS = 1000
COUNTED = ("allow", "refuse", "inherit")
"""The verdicts whose outcomes count towards the repetition rule."""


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
        """Copies of the arguments, so that a hook cannot change the call in the ledger."""
        return deepcopy(self.arguments.values)


@dataclass(slots=True)
class Verdict:
    """Whether a call may run, and why."""

    kind: VerdictKind
    why: str = ""
    preview: str | None = None


ALLOW = Verdict("allow")
FLAGGED = Verdict("review", "Its framework asks for approval.")


def parse_call(scope: RunScope, action: ActionState) -> ValidCall | Verdict:
    """The call with its parsed arguments, or the verdict on why it cannot be made at all."""
    tool = scope.tools.get(action.tool)
    if tool is None:
        return Verdict("deny", f"There is no tool named {action.tool!r}.")
    if action.call.fault:
        return Verdict("invalid", f"The arguments are {action.call.fault}.")
    given: dict[str, Json] | None = action.arguments
    pepper = None
    if tool.signature.has_secrets or action.call.sealed:
        given, pepper = unseal(scope, action, tool.signature.schema), scope.sealer.pepper
    if given is None:
        return Verdict("invalid", "A secret argument is masked: send its real value.")
    try:
        arguments = tool.signature.read(given)
        fingerprint = digest([tool.name, arguments.canonical, pepper])
        return ValidCall(action, tool, arguments, fingerprint, given)
    except Exception as error:  # a validator of the user's may raise anything
        why = error if isinstance(error, BadArguments) else type(error).__name__
        return Verdict("invalid", _fit(scope, f"Bad arguments: {why}"))


async def judge(scope: RunScope, call: ValidCall) -> Verdict:
    """The verdict. A denial comes first, and nobody reviews a call that could not run anyway."""
    turn = scope.run.conversation.last_turn
    if (
        turn
        and turn.allowed_tools is not None
        and call.tool.name not in (*turn.allowed_tools, scope.agent.recall.name)
    ):
        return Verdict("refuse", f"{call.tool.name} may not be used at this step.")
    if scope.run.ledger.inherited(call.action, call.fingerprint):
        return Verdict("inherit", "The run that this one was forked from has made this very call.")
    policy = await _ask_policy(scope, call)
    action = call.action
    as_shown = (action.approved or action.denial_overridden) and is_as_shown(scope, call)
    if policy.kind == "deny" and not (action.denial_overridden and as_shown):
        return policy
    if refusal := _check_history(scope, call):
        return refusal
    if action.approved and as_shown:
        return Verdict("allow", "A reviewer approved it.")
    if action.approved:
        return Verdict("review", "The tool has changed since this call was approved.")
    flag = FLAGGED if action.flagged else ALLOW
    reviews = (policy, _check_earlier_writes(scope.run, call.tool), flag)
    if whys := [each.why for each in reviews if each.kind == "review"]:
        return Verdict("review", " ".join(whys))
    return await _ask_approval(scope, call)


def has_changed(scope: RunScope, call: ValidCall) -> bool:
    """Whether a deploy has changed the values of a call since it was allowed."""
    action, version = call.action, scope.agent.manifest.versions.agent
    return action.validated_by != version and action.fingerprint != call.fingerprint


def as_shown_to_a_person(scope: RunScope, call: ValidCall) -> tuple[dict[str, Json], str]:
    """The arguments with their defaults written out, so that no deploy can change those.

    With them, a digest of what they mean to the tool.
    """
    found = call.tool.signature.defaults(call.given)
    defaults = {
        path: value
        for path, value in found.items()
        # A secret is not shown, and there is no place for a default inside a masked one.
        if scope.scrubber.json(value) == value
        and isinstance(value_at(call.action.arguments, path[:-1]), dict)
    }
    given = with_values(call.given, defaults)
    return with_values(call.action.arguments, defaults), _meaning(scope, call, given)


def unpinned_defaults(scope: RunScope, call: ValidCall) -> str:
    """A sentence on the defaults that cannot be written as arguments, such as converted ones."""
    signature = call.tool.signature
    pinned, omitted = signature.defaults(call.given), signature.omitted(call.given)
    told = [
        f"{'.'.join(map(str, path))}={value!r}"  # the repr of a secret type is masked
        for path, value in omitted.items()
        if path not in pinned
    ]
    return _fit(scope, f"By default it runs with {', '.join(told)}.") if told else ""


def is_as_shown(scope: RunScope, call: ValidCall) -> bool:
    """Whether the call would run with the values that a person saw, or wrote."""
    action = call.action
    if action.shown_digest not in (None, _meaning(scope, call, call.given)):
        return False
    if action.validated_by == scope.agent.manifest.versions.agent:
        return True
    # The digest covers the defaults that cannot be written out. An edited call has no digest.
    signature = call.tool.signature
    return not (signature.defaults if action.shown_digest else signature.omitted)(call.given)


def _meaning(scope: RunScope, call: ValidCall, given: dict[str, Json]) -> str:
    signature = call.tool.signature
    first, second = signature.read(given).canonical, signature.read(given).canonical
    # A value that differs from one reading to the next, such as the time, could never be approved.
    steady = {name: value for name, value in first.items() if value == second[name]}
    is_secret = signature.has_secrets or call.action.call.sealed
    return digest([steady, scope.sealer.pepper if is_secret else None])


def _check_earlier_writes(run: Run, tool: Tool[..., Any]) -> Verdict:
    if tool.rules.effect == "read" or tool.contained or tool.delegates:
        return ALLOW
    if run.ledger.restored:
        return Verdict(
            "review", "The store was restored: this may have been done since the backup."
        )
    if tool.name in run.ledger.writes_to_review:
        return Verdict("review", f"The run that this one was forked from already used {tool.name}.")
    return ALLOW


def equal_read(scope: RunScope, call: ValidCall) -> ActionState | None:
    """An equal call earlier in this turn, with only reads since."""
    found, turn = None, scope.run.conversation.turns[-1]
    if call.tool.rules.effect != "read" or call.fingerprint not in turn.fingerprints:
        return None
    for action in turn.actions:
        if action is call.action:
            break
        if action.effect not in (None, "read"):
            found = None
        elif action.fingerprint == call.fingerprint and (action.attempts or action.allowed):
            found = action
    return found


def _check_history(scope: RunScope, call: ValidCall) -> Verdict | None:
    run, rules = scope.run, call.tool.rules
    if twin := equal_read(scope, call):
        return Verdict("reuse", f"The same as {twin.id}.")
    if not rules.polls and run.ledger.repetition.is_stuck(call.fingerprint):
        return Verdict("block", "This call gave the same result twice, and nothing is new since.")
    if (
        not (rules.polls or rules.repeatable)
        and run.ledger.repetition.last_write == call.fingerprint
    ):
        return Verdict("refuse", "This very call has just succeeded, so it was not made again.")
    is_counted = rules.max_calls is None or call.action.attempts
    if not is_counted and _calls_so_far(run, rules.name) >= (rules.max_calls or 0):
        return Verdict("refuse", f"{rules.name} has had all its {rules.max_calls} calls.")
    return _check_delegation(scope, call) if call.tool.delegates else None


def _calls_so_far(run: Run, tool: str) -> int:
    on_their_way = (a.tool == tool and a.allowed and not a.attempts for a in run.ledger.open)
    return run.ledger.calls[tool] + sum(on_their_way)


def _check_delegation(scope: RunScope, call: ValidCall) -> Verdict | None:
    name = call.tool.name
    if sub_agents.is_circular(scope.run, name):
        return Verdict("block", f"{scope.run.job.agent} delegated to {name}, which waits for it.")
    allowed = [a for a in scope.run.ledger.open if a.allowed and a is not call.action]
    if any(other.fingerprint == call.fingerprint for other in allowed):
        return Verdict("refuse", f"{name} has just been given this very task.")
    room = scope.agent.sub_agents[name].manifest.max_prompt_chars
    if room is not None and len(call.arguments.values["task"]) > room:
        return Verdict("invalid", f"The task may have at most {room} characters.")
    about_to_start = sum(a.tool in scope.agent.sub_agents and not a.delegated for a in allowed)
    why = sub_agents.why_not_delegate(scope.run, about_to_start)
    return Verdict("refuse", why) if why else None


async def _ask_policy(scope: RunScope, call: ValidCall) -> Verdict:
    agent = scope.agent
    if (policy := agent.declared.policy) is None or call.tool in (
        agent.recall,
        *agent.harness_tools,
    ):
        return ALLOW
    result = await call_hook(policy, Call(call.tool.name, **call.values_for_hook()), scope.view())
    if isinstance(result, Raised):
        log_failure("policy raised", result.error, scope.scrubber)
        return Verdict("deny", f"The policy raised {type(result.error).__name__}.")
    match result.value:
        case Allow():
            return ALLOW
        case Deny(why):
            return Verdict("deny", _fit(scope, why))
        case Review(why):
            return Verdict("review", _fit(scope, why))
    return Verdict("deny", "The policy returned none of Allow(), Deny(why) and Review(why).")


async def _ask_approval(scope: RunScope, call: ValidCall) -> Verdict:
    needed = call.tool.rules.approval
    if callable(needed):
        result = await call_hook(needed, **wanted_by(needed, call.values_for_hook()))
        if not isinstance(result, Raised):
            try:
                needed = bool(result.value)
            except Exception as error:  # an array, for one, has no truth value
                result = Raised(error)
        if isinstance(result, Raised):
            log_failure("approval rule raised", result.error, scope.scrubber, tool=call.tool.name)
            return Verdict("review", f"Its approval rule raised {type(result.error).__name__}.")
    return Verdict("review", "It needs approval.") if needed else ALLOW


def _which_tools_exist(scope: RunScope) -> str:
    names = scope.toolbox(with_recall=scope.run.conversation.layout is not None).tools
    return f"The tools are: {', '.join(names)}." if names else "There are no tools."


def _fit(scope: RunScope, why: Json) -> str:
    return one_line(scope.scrubber.text(encodable(str(why))), MAX_WHY_CHARS)


def record(
    scope: RunScope, action: ActionState, verdict: Verdict, call: ValidCall | None
) -> Iterator[log.Entry]:
    """The entries for a verdict, and for what follows from it."""
    run, kind, why = scope.run, verdict.kind, verdict.why
    # It is found first, since the verdict uses it up.
    made = run.ledger.inherited(action, call.fingerprint) if call else None
    version = scope.agent.manifest.versions.agent
    if kind == "invalid" and action.approved and action.validated_by != version:
        kind = "deny"  # the model is not to blame, so it must not be left to end the run
        why = f"The tool has changed since this call was approved. {why}"
    was_approved, no_such_tool = action.approved, action.tool not in scope.tools
    arguments, shown = action.arguments, None
    if call and kind in ("review", "deny"):  # a person may let either run
        arguments, shown = as_shown_to_a_person(scope, call)
        why = f"{why} {unpinned_defaults(scope, call)}".strip()
    yield log.CallValidated(
        action_id=action.id,
        verdict=kind,
        why=why,
        no_such_tool=no_such_tool,
        estimate_micros=cost_in_micros(call.tool.rules.cost_usd) if call else 0,
        agent_version=version,
        fingerprint=call.fingerprint if call and kind in COUNTED else None,
        polls=bool(call and call.tool.rules.polls and kind == "allow"),
        preview=verdict.preview,
        arguments=None if arguments == action.arguments else arguments,
        shown=shown,
    )
    match kind:
        case "review" if run.stop is None:
            detail = f"A call to {action.tool} waits for a person: {why}"
            yield log.Stop(reason="review_required", detail=detail)
        case "deny":
            error = f"{why} {_which_tools_exist(scope)}" if no_such_tool else f"Denied: {why}"
            yield action.finished("denied", error=error)
            limit, count = run.streaks.denial_count(no_such_tool=no_such_tool)
            if was_approved or count > getattr(run.limits, limit):
                detail = f"A call to {action.tool} was denied: {why}"
                yield log.Stop(reason="policy_denied", detail=detail, limit_hit=limit)
        case "invalid":
            yield action.finished("failed", error=why)
        case "refuse":
            yield action.finished("blocked", error=why)
        case "block" if call and call.tool.delegates and is_circular(run, action.tool):
            yield action.finished("blocked", error=why)
            yield log.Stop(reason="non_progress", detail=why, limit_hit=CIRCULAR)
        case "block":
            detail = f"The model proposed the same call to {action.tool} again, with nothing new."
            yield action.finished("blocked", error=why)
            yield log.Stop(reason="non_progress", detail=detail)
        case "inherit" if made and made.status == "succeeded":
            yield action.finished("succeeded", result=made.result)
        case "inherit":
            yield action.finished("blocked", error=f"{why} Nobody knows whether it took effect.")
        case "reuse" if call and (twin := equal_read(scope, call)):
            yield action.finished(twin.status, result=twin.result, error=twin.error)
