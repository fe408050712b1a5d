"""Makes the next request fit, cutting what is cheapest to lose first.

1. Cap each result.  2. Drop old thinking.  3. Clear old results.  4. Summarise old rounds.
5. Keep only the instructions, the prompt, progress as code states it, and the last round.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from roundsman.core.log import Compacted
from roundsman.core.state.run import Run
from roundsman_worker.context.summaries import stand_in, standing_orders
from roundsman_worker.context.window import WHOLE, WindowRenderer

REFILL_SHARE = 0.35
"""A compaction breaks the provider's cache, so it leaves only this share of the room in use."""
RESULT_SHARE = 0.25
SUMMARY_SHARE = 0.2
NOTE_SHARE = 0.125
ROUNDS_KEPT = (8, 4, 2, 1)
SMALLEST_CAP_CHARS = 100
POINTER_CHARS = 100


@dataclass(frozen=True)
class Summarise:
    """The layout to take once the rounds before its `kept_from` are summarised."""

    layout: Compacted
    max_chars: int


@dataclass(frozen=True)
class Compactor:
    renderer: WindowRenderer
    limit_chars: int
    """For the messages, when the instructions and tools have had their share."""
    harness_tools: Sequence[str]

    def plan(self, may_summarise: bool) -> Compacted | Summarise:
        """The first level that is enough; or else the smallest layout that there is."""
        if not self._run.conversation.turns:
            return self._current
        capped = self._capped(self._current, 1, self._cap_chars)
        # Capping only what was never sent edits no history, and so drops no bound thinking.
        if (
            self.renderer.render(capped, self._run.conversation.edited_through).chars
            <= self.limit_chars
        ):
            return capped

        layout = _changed(capped, 2, thinking_from=max(self._run.rounds, capped.thinking_from))
        if self._leaves_room(layout):
            return layout
        thoughtless = layout
        for first in self._cuts():
            layout = _changed(layout, 3, results_from=max(first, layout.results_from))
            if self._leaves_room(layout):
                return layout

        if may_summarise and (summary := self._summary_plan(thoughtless)):
            return summary
        if self.size(layout) <= self.limit_chars:
            return layout
        return min(layout, self._bare(thoughtless), key=self.size)

    def size(self, layout: Compacted) -> int:
        return self.renderer.render(layout, edited_through=self._run.rounds).chars

    def _summary_plan(self, layout: Compacted) -> Summarise | None:
        max_chars, plan = int(self._room_chars * SUMMARY_SHARE), None
        for first in self._cuts():
            if first > max(1, layout.kept_from):
                plan = self._from_round(_changed(layout, 4, summary=None), 4, first)
                if self._leaves_room(plan):
                    break
        fits = plan and self.size(plan) + max_chars <= self.limit_chars
        return Summarise(plan, max_chars) if plan and fits else None

    def _bare(self, layout: Compacted) -> Compacted:
        layout = _changed(layout, 5, thinking_from=self._run.rounds + 1, summary=None)
        if self._run.rounds > 1:
            layout = self._from_round(layout, 5, self._run.rounds)
        cap = self._cap_chars
        while self.size(layout) > self.limit_chars and cap > SMALLEST_CAP_CHARS:
            cap = max(SMALLEST_CAP_CHARS, cap // 2)
            layout = self._capped(layout, 5, cap)
        return layout

    def _from_round(self, layout: Compacted, level: int, first: int) -> Compacted:
        """Cuts fall between rounds, so no call is parted from its result."""
        note = stand_in(self._run, first, self.renderer.recall, int(self._room_chars * NOTE_SHARE))
        note += standing_orders(self._run, first, self.harness_tools, self._cap_chars)
        caps = {
            id: cap for id, cap in layout.caps.items() if self._run.ledger.by_id[id].round >= first
        }
        return _changed(layout, level, kept_from=first, note=note, caps=caps)

    def _capped(self, layout: Compacted, level: int, cap: int) -> Compacted:
        first = max(1, layout.kept_from, layout.results_from)
        caps = {
            action.id: min(cap, layout.caps.get(action.id, cap))
            for step in self._run.conversation.turns[first - 1 :]
            for action in step.actions
            if action.id in layout.caps
            or (action.tool_result and len(action.tool_result.text) > cap + POINTER_CHARS)
        }
        return _changed(layout, level, caps=caps, page_chars=self._cap_chars)

    def _cuts(self) -> list[int]:
        """The rounds from which to keep things, the earliest first."""
        return [self._run.rounds - kept + 1 for kept in ROUNDS_KEPT if kept < self._run.rounds]

    def _leaves_room(self, layout: Compacted) -> bool:
        return self.size(layout) <= self.limit_chars - self._room_chars * (1 - REFILL_SHARE)

    @property
    def _run(self) -> Run:
        return self.renderer.run

    @property
    def _current(self) -> Compacted:
        return self._run.conversation.layout or WHOLE

    @property
    def _cap_chars(self) -> int:
        return max(SMALLEST_CAP_CHARS, int(self._room_chars * RESULT_SHARE))

    @cached_property
    def _room_chars(self) -> int:
        return max(0, self.limit_chars - len(self._run.job.prompt))


def _changed(layout: Compacted, level: int, **changes: object) -> Compacted:
    return layout.model_copy(update={"level": level, **changes})
