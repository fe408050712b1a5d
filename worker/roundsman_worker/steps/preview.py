"""Shows a reviewer what a call would do, where its arguments alone do not."""

from dataclasses import replace
from functools import partial

from roundsman.core.values import encodable
from roundsman_worker.hands.calling import Raised, Running
from roundsman_worker.hands.results import explain
from roundsman_worker.steps.validate import Ruling, Valid
from roundsman_worker.workplace import Round


async def with_preview(round: Round, call: Valid, review: Ruling) -> Ruling:
    """Nobody is asked to approve what cannot be shown: the call fails, and the model is told."""
    assert call.tool.preview is not None
    await round.save()  # it may take a while
    look = partial(call.tool.preview, round.inside(call.action), **call.values_for_hook())
    ending = await Running(look).wait(call.tool.rules.timeout_s)
    if ending is None:
        return Ruling("invalid", "It took too long to show this call to a reviewer.")
    if isinstance(ending, Raised):
        return Ruling("invalid", explain(ending.error, round.scrubber))
    return replace(review, preview=round.scrubber.text(encodable(ending.value)))
