"""Which of a run's models to ask now, given what the fleet knows of their health."""

from functools import partial

from roundsman.core import log
from roundsman.core.model import SCRIPTED, Model
from roundsman.scripted import Scripted
from roundsman.store.replies import Gate
from roundsman_worker.models.secrets import credential_id
from roundsman_worker.steps.pauses import Wait
from roundsman_worker.workplace import Round, through_outage


async def choose_model(round: Round) -> Model | Scripted | Wait | log.Stop:
    run, served, place = round.run, round.served, round.place
    assert run.terms is not None
    script = served.agent.model
    if (
        not run.terms.models
        and isinstance(script, Scripted)
        and SCRIPTED not in run.streaks.ruled_out
    ):
        return script

    broken: list[Gate] = []
    for model in map(served.as_of_today, run.terms.models):
        if model.origin in run.streaks.ruled_out:
            continue
        credential = credential_id(model, place.sealer.pepper)
        enter = partial(place.store.gates.enter, model, round.lease.header, credential)
        gate = await through_outage(enter)
        if gate.wait_until_ms is None:
            return model
        if not gate.breaker_open:
            return Wait(gate.wait_until_ms)  # a rate limit passes, so it is no cause to fall back
        broken.append(gate)

    if broken:
        return _sit_out(round, broken)
    last_error = run.errors[-1].removeprefix("model: ") if run.errors else "the agent has changed"
    return log.Stop(reason="fatal_error", detail=f"No model can take this run: {last_error}")


def _sit_out(round: Round, broken: list[Gate]) -> Wait | log.Stop:
    run = round.run
    if run.streaks.outage_since_ms is None:
        round.add(log.Outage())
    assert run.streaks.outage_since_ms is not None
    give_up_ms = run.streaks.outage_since_ms + int(run.limits.max_outage_s * 1000)
    wake_ms = min(gate.wait_until_ms for gate in broken if gate.wait_until_ms)
    if not all(gate.probe_failed for gate in broken):
        return Wait(wake_ms)
    if round.now_ms < give_up_ms:
        return Wait(min(wake_ms, give_up_ms))
    detail = f"The provider stayed down for over {run.limits.max_outage_s:g} seconds."
    return log.Stop(reason="circuit_breaker", detail=detail, limit_hit="max_outage_s")
