"""Puts a stored run through today's policy, limits and `done_when`. No model or tool is called.

The run takes the course that it took, so each verdict is given on the state that the old one saw.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from roundsman.authoring.agent import Agent
from roundsman.core import log
from roundsman.core.money import cost_in_micros
from roundsman.core.rules import endings, holds
from roundsman.core.state.run import Run
from roundsman.runtime.settings import Settings, fleet_key
from roundsman.store.formats import parse
from roundsman.store.store import Store
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.progress import check_progress
from roundsman_worker.round.verdicts import Verdict, judge, parse_call
from roundsman_worker.scope import RunScope
from roundsman_worker.sealing import Sealer


@dataclass(frozen=True)
class Change:
    run_id: str
    round: int
    check: Literal["call", "limits", "done_when"]
    was: str
    now: str
    why: str
    action_id: str | None = None
    tool: str | None = None


class Replays:
    def __init__(self, store: Store, agents: Sequence[Agent], settings: Settings) -> None:
        self._store = store
        self.agents = AgentRegistry(agents, settings, queues=None)  # so that it needs no model key
        has_secrets = any(
            agent.has_secret_arguments or agent.framework for agent in self.agents.values()
        )
        self._sealer = Sealer(fleet_key(settings)) if has_secrets else Sealer()

    async def changes(self, run_id: str) -> list[Change]:
        header = await self._store.runs.header(run_id)
        records = [parse(log.Record, i.text) async for i in self._store.runs.records(run_id)]
        run, agent = Run.begin(records[0]), self.agents[header.agent]
        replayer = _Replayer(RunScope(run, agent, self._sealer, self.agents.scrubber))
        for record in records:
            for at_ms, entry in record.entries:
                await replayer.follow(entry, at_ms)
        return replayer.changes


class _Replayer:
    def __init__(self, scope: RunScope) -> None:
        self.changes: list[Change] = []
        self._scope, self._run = scope, scope.run
        self._limits_then = self._run.limits
        self._stopped = False

    async def follow(self, entry: log.Entry, at_ms: int) -> None:
        run = self._run
        match entry:
            case log.CallValidated():
                await self._judge(entry)
            case (
                log.ModelRequested()
                | log.ModelResponded(bill=None)
                | log.AttemptStarted()
                | log.ChildRequested()
            ):
                self._went_on(self._stop_before(entry) or endings.out_of_time(run, at_ms))
            case log.RunEnded(limit_hit=str(limit), cap_of=None) if not self._stopped:
                self._stopped_at(limit, entry)
        today = run.limits
        run.apply(entry, at_ms)
        match entry:
            case log.RunStarted():
                self._limits_then = entry.limits
                run.budget.limits = self._scope.agent.declared.limits.tightest(run.job.asked_limits)
            case log.Resumed(limits=then) if then:
                raised = {name: n for name, n in then if n != getattr(self._limits_then, name)}
                self._limits_then, run.budget.limits = then, today.changed(raised)
            case log.ModelResponded(turn=turn):  # so that no verdict's reason shows a secret
                sealed = (call.sealed for call in turn.calls if call.sealed)
                self._scope.learn_secrets(map(self._scope.sealer.open, sealed))
            case log.CallValidated(verdict="deny"):
                limit, count = run.streaks.denial_count(no_such_tool=entry.no_such_tool)
                if getattr(run.limits, limit) < count <= getattr(self._limits_then, limit):
                    self._went_on(
                        log.Stop(reason="policy_denied", detail=entry.why, limit_hit=limit)
                    )
            case log.ProgressChecked():
                await self._assess()

    async def _judge(self, stored: log.CallValidated) -> None:
        action = self._run.ledger.by_id[stored.action_id]
        if action.call.sealed and not self._scope.sealer.open(action.call.sealed):
            why = "Its secret arguments need the fleet's ROUNDSMAN_SECRET_KEY."
            self._note("call", stored.verdict, "not judged", why, action.id, action.tool)
            return
        call = parse_call(self._scope, action)
        verdict = call if isinstance(call, Verdict) else await judge(self._scope, call)
        previews = not isinstance(call, Verdict) and call.tool.preview
        if previews and (stored.verdict, verdict.kind) == ("invalid", "review"):
            return  # its preview failed, and a replay makes none
        if verdict.kind != stored.verdict:
            self._note("call", stored.verdict, verdict.kind, verdict.why, action.id, action.tool)

    def _stop_before(self, entry: log.Entry) -> log.Stop | None:
        run = self._run
        if isinstance(entry, log.AttemptStarted | log.ChildRequested):
            action = run.ledger.by_id[entry.action_id]
            tool = self._scope.tools.get(action.tool)
            cost = cost_in_micros(tool.rules.cost_usd) if tool else 0
            return endings.blocking_stop(run) or holds.cannot_afford_attempt(run, action, cost)
        stop = endings.due_stop(run)
        if isinstance(entry, log.ModelRequested) and not stop:
            # Prices are not asked again, so the hold is spread evenly over its tokens.
            tokens = entry.input_bound + entry.max_output_tokens
            rate = Decimal(entry.hold_micros) / max(1, tokens)
            quote = holds.Quote(entry.input_bound, rate, rate, entry.max_output_tokens)
            return holds.cannot_afford_request(run, quote)
        return stop

    def _went_on(self, stop: log.Stop | None) -> None:
        limit = stop.limit_hit if stop else None
        if stop and limit and self._is_changed(limit) and not self._stopped:
            self._stopped = True
            self._note("limits", "go on", stop.reason, stop.detail)

    def _stopped_at(self, limit: str, ending: log.RunEnded) -> None:
        then, now = (getattr(each, limit, None) for each in (self._limits_then, self._run.limits))
        if then is not None and (now is None or now > then):
            self._note("limits", ending.reason, "go on", f"{limit} was {then:g}, and is {now}.")

    def _is_changed(self, limit: str) -> bool:
        return getattr(self._limits_then, limit, None) != getattr(self._run.limits, limit, None)

    async def _assess(self) -> None:
        run, found = self._run, await check_progress(self._scope)
        if isinstance(found, log.Stop):
            self._note("done_when", _verdict(run.progress.missing), "error", found.detail)
            return
        missing = run.progress.missing if found.missing is None else found.missing
        missing = missing if self._scope.agent.declared.done_when else None
        was, now = _verdict(run.progress.missing), _verdict(missing)
        if was != now and (run.progress.answer or "done" in (was, now)):
            self._note("done_when", was, now, " ".join(missing or ()))

    def _note(
        self, check: Literal["call", "limits", "done_when"], was: str, now: str, *more: str
    ) -> None:
        self.changes.append(Change(self._run.id, self._run.rounds, check, was, now, *more))


def _verdict(missing: Sequence[str] | None) -> str:
    return "not asked" if missing is None else "not done" if missing else "done"
