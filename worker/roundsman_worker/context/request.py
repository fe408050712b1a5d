"""Frames the next model call: the conversation if it fits, or first a summary to make it fit."""

from dataclasses import dataclass

from roundsman.core import log
from roundsman.core.log.transcript import File, ToolDefinition, UserText
from roundsman.core.model import Model
from roundsman.core.state.conversation import Estimate
from roundsman_worker.context.compaction import Compactor, Summarise
from roundsman_worker.context.summaries import SUMMARY_INSTRUCTIONS, summary_request
from roundsman_worker.context.window import WHOLE, Viewer, Window
from roundsman_worker.round.context import Round, retry_store

FULL_SHARE = 0.9
"""Of the input budget. The rest is for the estimate's error."""
SHRINK_AFTER_OVERFLOW = 0.75
MAX_OVERFLOWS = 5


@dataclass(frozen=True)
class Question:
    instructions: str
    window: Window
    tools: list[ToolDefinition]
    size: log.RequestSize
    output_cap: int
    summary: Summarise | None = None
    """Set if the reply is to be a summary, and no turn."""


async def frame(round: Round, model: Model) -> Question | log.Stop:
    run = round.run
    if run.streaks.overflows > MAX_OVERFLOWS:
        detail = f"The request was still too long after {MAX_OVERFLOWS} compactions."
        return log.Stop(reason="compaction_exhausted", detail=detail)
    framer = _Framer(round, model)
    question = framer.conversation()
    if question.size.chars > framer.limit_chars:
        plan = framer.compactor.plan(may_summarise=not run.streaks.summary_tried)
        if isinstance(plan, Summarise):
            return framer.summary(plan)
        if framer.compactor.size(plan) < question.window.chars:
            round.add(plan)
            question = framer.conversation()
        if framer.cannot_fit(question):
            detail = "What must be kept does not fit the model's window."
            return log.Stop(reason="context_overflow", detail=detail)
    await _attach_files(round, question.window)
    return question


class _Framer:
    def __init__(self, round: Round, model: Model) -> None:
        run, served = round.run, round.served
        assert run.terms and model.context_window and model.max_output_tokens
        self._round, self._instructions = round, run.terms.instructions
        self._output_cap = model.max_output_tokens
        self._estimate = run.estimates.get(model.origin, Estimate())
        self._viewer = Viewer(
            run, round.scrubber, served.recall.name, model.protocol == "anthropic"
        )

        tokens = model.context_window - sum(file.token_estimate for file in run.job.attachments)
        self._window_chars = tokens * self._estimate.chars_per_token
        limit = (tokens - self._output_cap) * FULL_SHARE * self._estimate.chars_per_token
        refused = self._estimate.refused_chars
        self.limit_chars = int(min(limit, refused * SHRINK_AFTER_OVERFLOW if refused else limit))
        preamble_chars = len(self._instructions) + round.toolbox(recalling=True).chars
        harness_tools = [tool.name for tool in served.harness_tools]
        self.compactor = Compactor(self._viewer, self.limit_chars - preamble_chars, harness_tools)

    def conversation(self) -> Question:
        run = self._round.run
        toolbox = self._round.toolbox(recalling=run.layout is not None)
        same_tools = run.tools_digest in (None, toolbox.digest)
        edited_through = run.edited_through if same_tools else run.rounds
        window = self._viewer.see(run.layout or WHOLE, edited_through)
        size = log.RequestSize(
            chars=len(self._instructions) + toolbox.chars + window.chars,
            bytes=len(self._instructions.encode()) + toolbox.bytes + window.bytes,
            messages=len(window.messages),
            tools_digest=toolbox.digest,
        )
        return Question(self._instructions, window, toolbox.definitions, size, self._output_cap)

    def summary(self, plan: Summarise) -> Question:
        room = self.limit_chars - len(SUMMARY_INSTRUCTIONS)
        text = summary_request(self._round.run, plan.layout.kept_from, room)
        text = f"{self._round.scrubber.text(text)} Use at most {plan.max_chars // 8} words."
        window = Window()
        window.add_text(UserText(text=text), text)
        size = log.RequestSize(
            chars=len(SUMMARY_INSTRUCTIONS) + window.chars,
            bytes=len(SUMMARY_INSTRUCTIONS) + window.bytes,
            messages=1,
        )
        # A model that thinks needs room for that too, so the text is cut afterwards instead.
        return Question(SUMMARY_INSTRUCTIONS, window, [], size, self._output_cap, plan)

    def cannot_fit(self, question: Question) -> bool:
        """A request that is only a little over is sent, since the estimate may be wrong."""
        refused, chars = self._estimate.refused_chars, question.size.chars
        just_refused = self._round.run.streaks.overflows and refused and chars >= refused
        return bool(just_refused) or chars > self._window_chars


async def _attach_files(round: Round, window: Window) -> None:
    run = round.run
    if not run.job.attachments:
        return
    if not run.files:
        run.files = await retry_store(lambda: round.worker.store.runs.files(run.id))
    files = tuple(
        File(name=each.name, media_type=each.media_type, base64=run.files[each.digest])
        for each in run.job.attachments
    )
    window.messages[0] = window.messages[0].model_copy(update={"files": files})
