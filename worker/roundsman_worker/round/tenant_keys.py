"""Gives a model that has `vault=True` the key of the run's tenant, anew for each call."""

from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.delays import Delay
from roundsman.core.model import Model
from roundsman.core.rules.effects import backoff_ms
from roundsman_worker.models.config import base_url, with_key
from roundsman_worker.round.context import Halt, Round


class NoKey(Exception):
    """The tenant has no key that can be used, until a person sets one."""


async def with_tenants_key(round: Round, model: Model) -> Model:
    run, server = round.run, base_url(model)
    try:
        credential = await round.agent.credentials.credential(run.job.tenant, server)
    except TransientError:
        until_ms = round.now_ms + backoff_ms(run.streaks.waits + 1, run.id)
        raise Halt(until_ms=until_ms, delay=Delay(kind="retry", about=model.spec)) from None
    except ToolError as error:
        raise NoKey(str(error)) from None
    if not (credential and credential.access_token):
        raise NoKey(f"The tenant has no credential for {server}: use `roundsman vault set`.")
    round.scrubber = round.scrubber.knowing(credential.secrets)
    return with_key(model, credential.access_token)
