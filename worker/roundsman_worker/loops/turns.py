"""A hosted run's `decide`: answer one model call of its loop, and log what the loop does next."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from roundsman.authoring.port import ModelRequest, Refused
from roundsman.authoring.tools import TransientError
from roundsman.core import log
from roundsman.core.log import loops
from roundsman.core.log.transcript import MAIN, Turn
from roundsman.core.secret_paths import leaves
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import Json, encodable
from roundsman.core.views.events import actions_in
from roundsman_worker.context.answers import go_on
from roundsman_worker.loops import listing
from roundsman_worker.loops.loop import Diverged, HostedLoop, Interrupted, LoopFailed
from roundsman_worker.loops.replies import for_framework
from roundsman_worker.loops.waiting import PendingCall, PendingPrompt, PendingReply
from roundsman_worker.round.asking import choose_model
from roundsman_worker.round.context import Halt, Round
from roundsman_worker.tools.failures import describe, log_failure, message_of
from roundsman_worker.tools.results import normalise

LOST_PAUSE_MS = 5000
OVERTAKEN = "The run was stopped, so this call was not made. Go on only if a newer message asks."


async def take_turn(round: Round) -> None:
    with _halting(round):
        loop = await _advance(round)
        if _may_prompt(round, loop):
            if not any(entry.kind == "heard" for entry in loop.untold):
                round.add(go_on(round.run, round.agent.answer_form))
            round.add(loops.LoopPrompted())
            await _advance(round)

        port = loop.port
        if (asking := port.pending(PendingReply)) and not port.pending(PendingCall):
            # A guardrail goes first, since it may make the main call needless.
            await _ask_model(round, loop, min(asking, key=lambda p: p.request.scope == MAIN))
            await _advance(round)

        if calls := port.pending(PendingCall):
            round.add(requested := _calls_requested(round, loop, calls))
            for id, _ in actions_in(requested) if loop.is_overtaken else ():
                round.add(round.run.ledger.by_id[id].finished("cancelled", error=OVERTAKEN))
            await loop.feed(round, round.lease.interrupt)
        elif answers := port.pending(PendingPrompt):
            round.add(*_ending(round, loop, answers[0]))


async def reach_open_calls(round: Round) -> None:
    """Bring the loop to the calls that are to run in this round, since it has their bodies."""
    if any(not (action.wait or action.delegated) for action in round.run.ledger.open):
        check_harness(round)
        with _halting(round):
            await (await _loop_of(round)).feed(round, round.lease.interrupt)


def check_harness(round: Round) -> None:
    """Halt if a deploy has moved the agent to a framework, or off one, since the run's turns."""
    run, framework = round.run, round.agent.framework
    if run.hosting.turns != (run.rounds if framework else 0):
        was, now = ("no framework", framework.name) if framework else ("a framework", "none")
        raise Halt(stop=_diverged(round, f"It began under {was}, and its agent now has {now}."))


async def _loop_of(round: Round) -> HostedLoop:
    if round.loop is None:
        assert round.agent.framework is not None
        round.loop = HostedLoop(round.agent.framework, round, await round.read_files())
    return round.loop


async def _advance(round: Round) -> HostedLoop:
    loop = await _loop_of(round)
    await loop.feed(round, round.lease.interrupt)
    await loop.settle(round.lease.interrupt)
    return loop


def _may_prompt(round: Round, loop: HostedLoop) -> bool:
    """Whether the framework has ended, and the run goes on all the same."""
    run, ended = round.run, loop.port.pending(PendingPrompt)
    if not ended or run.hosting.has_answered:
        return bool(ended)
    has_message = any(entry.kind == "heard" for entry in loop.untold)
    may_differ = ended[0].error is not None or (ended[0].tripped is not None and has_message)
    is_retry = run.hosting.has_stopped and may_differ
    # A framework forgets a run that stopped short, so its model would not know of a write in it.
    since_prompt = run.ledger.actions[run.hosting.first_action :]
    return is_retry and not any(map(_may_have_written, since_prompt))


def _may_have_written(action: ActionState) -> bool:
    has_failed = action.status == "failed" and action.error_kind is None and not action.contained
    return action.is_write and (action.delegated or not has_failed)


async def _ask_model(round: Round, loop: HostedLoop, asking: PendingReply) -> None:
    run, request = round.run, asking.request
    scope, is_main = request.scope, request.scope == MAIN
    _list_tools(round, loop, request)
    call, window = await choose_model(round), loop.windows[scope]
    prompt = window.prompt(
        request,
        call.model,
        round.scrubber,
        preamble=loop.port.instructions if is_main else "",
        news=[entry.text for entry in loop.steering] if is_main else (),
        was_last=loop.last_scope == scope,
    )
    try:
        reply, bill, out_of_money = await call.make(prompt)
        if out_of_money:  # a framework may give up on a cut reply, and would in each replay
            usage, cost, why = bill.usage, bill.cost_micros, "the money left cut the reply off"
            round.add(
                log.ModelFailed(trouble="interrupted", message=why, usage=usage, cost_micros=cost)
            )
            raise Halt(stop=out_of_money)
    except Halt:
        window.forget_request()
        raise
    turn = for_framework(reply.turn, request.controls, loop.replied_calls, [run.id, run.rounds])
    loop.own_reply = log.ModelResponded(
        round=run.rounds + 1, turn=turn, bill=bill, scope=scope, fingerprint=asking.fingerprint
    )
    round.add(loop.own_reply)


def _list_tools(round: Round, loop: HostedLoop, request: ModelRequest) -> None:
    if (offered := list(request.tools)) == loop.listed:
        return
    for name in request.internal_tools:
        if rule := listing.binding_rule(loop.framework.rules, name):
            raise Refused(
                f"{name} has the rule {rule}, but the framework deals with its calls itself, so "
                "the rule could not hold. Move what it does into a function tool."
            )
    before = round.run.conversation.listings.get(listing.LOOP)
    known, own = before.tools if before else [], {tool.name for tool in loop.port.own_tools}
    theirs = [tool for tool in offered if tool.name not in own]
    if (
        tools := round.scrubber.json(listing.extended(known, theirs, loop.framework.rules))
    ) != known:
        round.add(log.ToolsListed(source=listing.LOOP, tools=tools))
    loop.listed = offered


def _calls_requested(
    round: Round, loop: HostedLoop, pending: list[PendingCall]
) -> loops.CallsRequested:
    if (turn := round.run.conversation.last_turn) is None:
        raise Refused(f"It called {pending[0].call.name} before any model had asked for a tool.")
    order = {call.id: position for position, call in enumerate(turn.turn.calls)}
    pending = sorted(pending, key=lambda each: order.get(each.call.id, -1))
    return loops.CallsRequested(
        round=turn.round,
        first=len(turn.actions) + 1,
        calls=tuple(loop.as_logged(each.call, round) for each in pending),
        flagged=tuple(each.call.id for each in pending if each.needs_approval),
    )


def _ending(round: Round, loop: HostedLoop, ended: PendingPrompt) -> list[log.Entry]:
    if ended.error:
        return [failure(round, ended.error).model_copy(update={"limit_hit": loops.GAVE_UP})]
    if ended.tripped is not None:
        detail = f"A guardrail has tripped: {round.scrubber.text(encodable(ended.tripped))}"
        return [log.Stop(reason="policy_denied", detail=detail, limit_hit=loops.GUARDRAIL)]
    answered = loops.LoopAnswered(is_late=any(entry.kind == "heard" for entry in loop.untold))
    try:
        limit = round.run.limits.max_payload_bytes
        output = normalise(ended.output, round.scrubber, limit, is_read=True).value
    except Exception as error:
        raise Refused(f"Its output cannot be stored. {message_of(error, round.scrubber)}") from None
    # A framework takes any text for an answer, even one that was cut off.
    for turn in _sources(output, loop.last_turns):
        if (checked := round.agent.answer_form.check(turn, round.tools)).fault:
            return [answered, checked]
    return [answered, log.AnswerChecked(typed=True, output=output)]


def _sources(output: Json, last_turns: Mapping[str, Turn]) -> list[Turn]:
    """The replies that an output was made of: the main one, or those of agents that took over."""
    if (main := last_turns.get(MAIN)) and not main.calls:
        return [main]
    texts = [value for _, value in leaves(output) if isinstance(value, str)]
    said = ((turn, turn.answer.strip()) for turn in last_turns.values() if not turn.calls)
    return [turn for turn, answer in said if answer and any(answer in text for text in texts)]


@contextmanager
def _halting(round: Round) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        raise Halt from None
    except Diverged as error:
        _replay_if_lost(round)
        raise Halt(stop=_diverged(round, round.scrubber.text(str(error)))) from None
    except LoopFailed as failed:
        _replay_if_lost(round)
        assert failed.__cause__ is not None
        raise Halt(stop=failure(round, failed.__cause__)) from None
    except Refused as refusal:
        raise Halt(stop=failure(round, refusal)) from None


def _replay_if_lost(round: Round) -> None:
    """Halt for a moment if the loop died through no fault of its own. It is not kept."""
    if round.loop and isinstance(round.loop.port.failure, TransientError):
        log_failure("loop was lost", round.loop.port.failure, round.scrubber)
        raise Halt(until_ms=round.now_ms + LOST_PAUSE_MS)


def failure(round: Round, error: BaseException) -> log.Stop:
    """The stop for what a framework raised, or for what it was refused."""
    agent = round.agent
    assert agent.framework is not None
    if isinstance(error, Refused):
        detail = f"{agent.framework.name} was stopped. {message_of(error, round.scrubber)}"
    else:
        log_failure("harness raised", error, round.scrubber)
        detail = f"{agent.framework.name} raised {describe(error, round.scrubber)}"
    return log.Stop(reason="fatal_error", detail=detail, source=f"harness of {agent.name}")


def _diverged(round: Round, where: str) -> log.Stop:
    detail = f"The agent's code no longer replays this run, and nothing was repeated. {where}"
    source = f"harness of {round.agent.name}"
    return log.Stop(reason="fatal_error", detail=detail, limit_hit=loops.DIVERGED, source=source)
