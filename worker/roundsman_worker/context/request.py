"""Builds what the next model call is sent: the conversation, or a request for a summary of it."""

from dataclasses import dataclass

from roundsman.core import log
from roundsman.core.log.transcript import MAIN, Controls, ToolDefinition, UserText
from roundsman.core.model import Model
from roundsman_worker.context.compaction import (
    SUMMARY_INSTRUCTIONS,
    Compactor,
    Summarise,
    summary_request,
)
from roundsman_worker.context.window import UNCOMPACTED, RenderedTurns, Window, WindowRenderer
from roundsman_worker.models.files import most_tokens
from roundsman_worker.models.schemas import dialect_of
from roundsman_worker.scope import RunScope
from roundsman_worker.tools.toolset import Definitions

FULL_SHARE = 0.9
"""The share of the input budget to use. The rest allows for the estimate's error."""
SHRINK_AFTER_OVERFLOW = 0.75
MAX_OVERFLOWS = 5


@dataclass(frozen=True)
class Prompt:
    """What one model call is sent."""

    instructions: str
    window: Window
    tools: list[ToolDefinition]
    size: log.RequestSize
    output_cap: int
    summary: Summarise | None = None
    """The compaction plan, if this asks for a summary instead of a turn."""

    # Only a framework's requests set these.
    scope: str | None = None
    action_id: str | None = None
    controls: Controls | None = None
    follows_on: bool = True
    """Whether it begins with the request of the last turn."""

    @property
    def is_public(self) -> bool:
        """Whether the reply is part of the conversation that people follow."""
        return self.summary is None and self.scope in (None, MAIN)


class PromptBuilder:
    def __init__(self, scope: RunScope, model: Model, rendered: RenderedTurns) -> None:
        run, agent = scope.run, scope.agent
        assert run.start and model.context_window and model.max_output_tokens is not None
        self._scope, self._instructions = scope, run.start.instructions
        self._model, self._estimate = model, run.conversation.estimates[model.origin]
        window, self._output_cap = model.context_window, model.max_output_tokens
        if self._estimate.token_limit:
            window = self._estimate.token_limit
            self._output_cap = min(self._output_cap, window // 4)
        self._renderer = WindowRenderer(
            run, scope.scrubber, agent.recall.name, model.protocol == "anthropic", rendered
        )

        tokens = window - sum(file.token_estimate for file in run.job.attachments)
        self._window_chars = tokens * self._estimate.chars_per_token
        limit = (tokens - self._output_cap) * FULL_SHARE * self._estimate.chars_per_token
        refused = self._estimate.refused_chars
        self.limit_chars = int(min(limit, refused * SHRINK_AFTER_OVERFLOW if refused else limit))
        preamble_chars = len(self._instructions) + self._tools(with_recall=True).chars
        harness_tools = [tool.name for tool in agent.harness_tools]
        self.compactor = Compactor(self._renderer, self.limit_chars - preamble_chars, harness_tools)

    def conversation(self) -> Prompt:
        run = self._scope.run
        # The model is shown the recall tool only once there is something to recall.
        tools = self._tools(with_recall=run.conversation.layout is not None)
        same_tools = run.conversation.tools_digest in (None, tools.digest)
        edited_through = run.conversation.edited_through if same_tools else run.rounds
        window = self._renderer.render(run.conversation.layout or UNCOMPACTED, edited_through)
        size = log.RequestSize(
            chars=len(self._instructions) + tools.chars + window.chars,
            bytes=len(self._instructions.encode()) + tools.bytes + window.bytes,
            messages=len(window.messages),
            tools_digest=tools.digest,
            file_tokens=most_tokens(self._model, window.result_files),
        )
        return Prompt(self._instructions, window, tools.tools, size, self._output_cap)

    def summary(self, plan: Summarise) -> Prompt:
        room = self.limit_chars - len(SUMMARY_INSTRUCTIONS)
        text = summary_request(self._scope.run, plan.layout.kept_from, room)
        text = f"{self._scope.scrubber.text(text)} Use at most {plan.max_chars // 8} words."
        window = Window()
        window.add_text(UserText(text=text), text)
        size = log.RequestSize(
            chars=len(SUMMARY_INSTRUCTIONS) + window.chars,
            bytes=len(SUMMARY_INSTRUCTIONS) + window.bytes,
            messages=1,
        )
        # A model that thinks needs room for that too, so the text is cut afterwards instead.
        return Prompt(SUMMARY_INSTRUCTIONS, window, [], size, self._output_cap, plan)

    def _tools(self, *, with_recall: bool) -> Definitions:
        return self._scope.toolbox(with_recall=with_recall).definitions(dialect_of(self._model))

    def compactions_exhausted(self) -> log.Stop | None:
        if self._scope.run.streaks.overflows <= MAX_OVERFLOWS:
            return None
        detail = f"The request was still too long after {MAX_OVERFLOWS} compactions."
        return log.Stop(reason="compaction_exhausted", detail=detail)

    def overflow(self, prompt: Prompt) -> log.Stop | None:
        """A stop, if the prompt cannot fit. One a little over is sent, as sizes are estimates."""
        refused, chars = self._estimate.refused_chars, prompt.size.chars
        just_refused = self._scope.run.streaks.overflows and refused and chars >= refused
        if not (just_refused or chars > self._window_chars):
            return None
        detail = "What must be kept does not fit the model's window."
        return log.Stop(reason="context_overflow", detail=detail)
