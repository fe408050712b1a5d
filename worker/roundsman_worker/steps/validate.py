"""Validate: whether a proposed call may run, judged against the run as it now stands."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from roundsman.agent import Allow, Deny, Review
from roundsman.core import delegation
from roundsman.core.ledger import ActionState
from roundsman.core.log import Verdict
from roundsman.core.run import Run
from roundsman.core.secret_places import value_at
from roundsman.core.values import Json, digest, encodable, one_line
from roundsman.scripted import Call
from roundsman.signature import Arguments, BadArguments, wanted_by, with_values
from roundsman.tools import Tool
from roundsman_worker.hands.calling import Raised, call_hook
from roundsman_worker.hands.results import log_failure
from roundsman_worker.steps.secret_arguments import unseal
from roundsman_worker.workplace import Round

MAX_WHY_CHARS = 1000


@dataclass(slots=True)
class Valid:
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
class Ruling:
    verdict: Verdict
    why: str = ""
    preview: str | None = None


ALLOW = Ruling("allow")


def parse_call(round: Round, action: ActionState) -> Valid | Ruling:
    tool = round.tools.get(action.tool)
    if tool is None:
        return Ruling("deny", f"There is no tool named {action.tool!r}.")
    if action.call.fault:
        return Ruling("invalid", f"The arguments are {action.call.fault}.")
    given: dict[str, Json] | None = action.arguments
    pepper = None
    if tool.signature.has_secrets or action.call.sealed:
        given, pepper = unseal(round, action, tool.signature.schema), round.place.sealer.pepper
    if given is None:
        return Ruling("invalid", "A secret argument is masked: send its real value.")
    try:
        arguments = tool.signature.read(given)
        fingerprint = digest([tool.name, arguments.canonical, pepper])
        return Valid(action, tool, arguments, fingerprint, given)
    except Exception as error:  # a validator of the user's may raise anything
        why = error if isinstance(error, BadArguments) else type(error).__name__
        return Ruling("invalid", _fit(round, f"Bad arguments: {why}"))


async def judge(round: Round, call: Valid) -> Ruling:
    """A denial comes first, and nobody is asked to review a call that could not run anyway."""
    step = round.run.step
    if (
        step
        and step.only is not None
        and call.tool.name not in (*step.only, round.served.recall.name)
    ):
        return Ruling("refuse", f"{call.tool.name} may not be used at this step.")
    if round.run.standing_write(call.action, call.fingerprint):
        return Ruling("inherit", "The run that this one was forked from has made this very call.")
    policy = await _ask_policy(round, call)
    action = call.action
    as_shown = (action.approved or action.allowed_by_person) and is_as_shown(round, call)
    if policy.verdict == "deny" and not (action.allowed_by_person and as_shown):
        return policy
    if refusal := _check_history(round, call):
        return refusal
    if action.approved and as_shown:
        return Ruling("allow", "A reviewer approved it.")
    if action.approved:
        return Ruling("review", "The tool has changed since this call was approved.")
    reviews = (policy, _check_earlier_writes(round.run, call.tool))
    if whys := [each.why for each in reviews if each.verdict == "review"]:
        return Ruling("review", " ".join(whys))
    return await _ask_approval(round, call)


def has_changed(round: Round, call: Valid) -> bool:
    """Whether a deploy has changed the values of a call since it was allowed."""
    action, version = call.action, round.served.manifest.versions.agent
    return action.judged_by != version and action.fingerprint != call.fingerprint


def as_shown_to_a_person(round: Round, call: Valid) -> tuple[dict[str, Json], str]:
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


def unpinned_defaults(round: Round, call: Valid) -> str:
    """A sentence on the defaults that cannot be written as arguments, such as converted ones."""
    signature = call.tool.signature
    pinned, omitted = signature.defaults(call.given), signature.omitted(call.given)
    told = [
        f"{'.'.join(map(str, path))}={value!r}"  # the repr of a secret type is masked
        for path, value in omitted.items()
        if path not in pinned
    ]
    return _fit(round, f"By default it runs with {', '.join(told)}.") if told else ""


def is_as_shown(round: Round, call: Valid) -> bool:
    """Whether the call would run with the values that a person saw, or wrote."""
    action = call.action
    if action.shown not in (None, _meaning(round, call, call.given)):
        return False
    if action.judged_by == round.served.manifest.versions.agent:
        return True
    # The digest covers the defaults that cannot be written out. An edited call has no digest.
    signature = call.tool.signature
    return not (signature.defaults if action.shown else signature.omitted)(call.given)


def _meaning(round: Round, call: Valid, given: dict[str, Json]) -> str:
    signature = call.tool.signature
    first, second = signature.read(given).canonical, signature.read(given).canonical
    # A value that differs from one reading to the next, such as the time, could never be approved.
    steady = {name: value for name, value in first.items() if value == second[name]}
    is_secret = signature.has_secrets or call.action.call.sealed
    return digest([steady, round.place.sealer.pepper if is_secret else None])


def _check_earlier_writes(run: Run, tool: Tool[..., Any]) -> Ruling:
    if tool.rules.effect == "read" or tool.contained or tool.delegates:
        return ALLOW
    if run.restored:
        return Ruling("review", "The store was restored: this may have been done since the backup.")
    if tool.name in run.writes_to_review:
        return Ruling("review", f"The run that this one was forked from already used {tool.name}.")
    return ALLOW


def equal_read(round: Round, call: Valid) -> ActionState | None:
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


def _check_history(round: Round, call: Valid) -> Ruling | None:
    run, rules = round.run, call.tool.rules
    if twin := equal_read(round, call):
        return Ruling("reuse", f"The same as {twin.id}.")
    if not rules.polls and run.repetition.is_stuck(call.fingerprint):
        return Ruling("block", "This call gave the same result twice, and nothing is new since.")
    if not (rules.polls or rules.repeatable) and run.repetition.last_write == call.fingerprint:
        return Ruling("refuse", "This very call has just succeeded, so it was not made again.")
    is_counted = rules.max_calls is None or call.action.attempts
    if not is_counted and _calls_so_far(run, rules.name) >= (rules.max_calls or 0):
        return Ruling("refuse", f"{rules.name} has had all its {rules.max_calls} calls.")
    return _check_delegation(round, call) if call.tool.delegates else None


def _calls_so_far(run: Run, tool: str) -> int:
    on_their_way = (a.tool == tool and a.cleared and not a.attempts for a in run.open_actions)
    return run.calls[tool] + sum(on_their_way)


def _check_delegation(round: Round, call: Valid) -> Ruling | None:
    name = call.tool.name
    if delegation.is_circular(round.run, name):
        return Ruling("block", f"{round.run.job.agent} delegated to {name}, which waits for it.")
    if any(begun.fingerprint == call.fingerprint for begun in round.run.delegations):
        return Ruling("refuse", f"{name} has just been given this very task.")
    room = round.place.roster[name].manifest.max_prompt_chars
    if room is not None and len(call.arguments.values["task"]) > room:
        return Ruling("invalid", f"The task may have at most {room} characters.")
    why = delegation.why_not_delegate(round.run)
    return Ruling("refuse", why) if why else None


async def _ask_policy(round: Round, call: Valid) -> Ruling:
    served = round.served
    if (policy := served.agent.policy) is None or call.tool in (
        served.recall,
        *served.harness_tools,
    ):
        return ALLOW
    ending = await call_hook(policy, Call(call.tool.name, **call.values_for_hook()), round.view())
    if isinstance(ending, Raised):
        log_failure("policy raised", ending.error, round.scrubber)
        return Ruling("deny", f"The policy raised {type(ending.error).__name__}.")
    match ending.value:
        case Allow():
            return ALLOW
        case Deny(why):
            return Ruling("deny", _fit(round, why))
        case Review(why):
            return Ruling("review", _fit(round, why))
    return Ruling("deny", "The policy returned none of Allow(), Deny(why) and Review(why).")


async def _ask_approval(round: Round, call: Valid) -> Ruling:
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
            return Ruling("review", f"Its approval rule raised {type(ending.error).__name__}.")
    return Ruling("review", "It needs approval.") if needed else ALLOW


def _fit(round: Round, why: Json) -> str:
    return one_line(round.scrubber.text(encodable(str(why))), MAX_WHY_CHARS)
