"""Renders a run's conversation as messages, in the layout that the latest compaction left.

Each message depends only on the layout, so between compactions a request grows only at its end.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from roundsman.core.log import Compacted
from roundsman.core.log.transcript import (
    AttachmentInfo,
    File,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Turn,
    UserText,
)
from roundsman.core.state.conversation import FIRST_CHARS_PER_TOKEN, TurnState
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import as_text
from roundsman.runtime.scrubbing import Scrubber
from roundsman_worker.models.adapters.history import without_thinking

UNCOMPACTED = Compacted(level=0, page_chars=0)
MESSAGE_CHARS = 12
"""What each message's role and separators add to its size."""
NOT_WORTH_CLEARING_CHARS = 120
OPENING = "(The conversation begins.)"


RenderedTurns = dict[tuple[int, bool, bool], tuple[Turn, int, int]]
"""A cache: each turn as it is sent, with its size in characters and in bytes."""


@dataclass
class Window:
    """The messages of one request, and their size."""

    messages: list[Message] = field(default_factory=list)
    chars: int = 0
    bytes: int = 0
    result_files: list[File] = field(default_factory=list)
    prompt_index: int = 0

    def add(self, message: Message, chars: int, bytes: int) -> None:
        self.messages.append(message)
        self.chars += chars + MESSAGE_CHARS
        self.bytes += bytes

    def add_text(self, message: UserText | ToolResult, text: str) -> None:
        if text != message.text:
            message = message.model_copy(update={"text": text})
        self.add(message, len(text), len(text) if text.isascii() else len(text.encode()))

    def add_result(self, result: ToolResult, text: str, files: tuple[File, ...]) -> None:
        if len(files) < len(result.files):
            result = result.model_copy(update={"files": files})
        self.add_text(result, text)
        self.result_files += files
        self.chars += chars_of(files)

    def attach(self, attachments: Sequence[AttachmentInfo], contents: Mapping[str, str]) -> None:
        """Add the job's files to its prompt."""
        files = tuple(File(**dict(each), base64=contents[each.digest]) for each in attachments)
        prompt = self.messages[self.prompt_index]
        self.messages[self.prompt_index] = prompt.model_copy(update={"files": files})


@dataclass(frozen=True)
class WindowRenderer:
    run: Run
    scrubber: Scrubber
    """Masks what people wrote, since their client may not know this worker's secrets."""
    recall: str
    """The name of the tool that reads back what was cut."""
    binds_thinking: bool
    """Whether the provider refuses thinking once anything before it has changed."""
    rendered: RenderedTurns

    def render(self, layout: Compacted, edited_through: int) -> Window:
        """Render a layout. Turns up to `edited_through` follow text that has since changed."""
        conversation, window = self.run.conversation, Window()
        start = conversation.turns[layout.kept_from - 1].index if layout.kept_from else 1
        for message in earlier_messages(self.run, self.scrubber):
            if isinstance(message, Turn):
                window.add(message, *size_of(message))
            else:
                window.add_text(message, message.text)
        window.prompt_index = len(window.messages)
        self._add_user_text(window, conversation.timeline[0])
        if layout.note:
            notes = f"\nYour notes on them:\n{layout.summary}" if layout.summary else ""
            self._add_user_text(window, UserText(text=layout.note + notes))
        if 0 < conversation.last_message_index < start:
            self._add_user_text(window, conversation.timeline[conversation.last_message_index])
        for item in conversation.timeline[start:]:
            if isinstance(item, TurnState):
                self._add_turn(window, item, layout, stale=item.round <= edited_through)
            else:
                self._add_user_text(window, item)
        return window

    def _add_user_text(self, window: Window, message: UserText | TurnState) -> None:
        assert isinstance(message, UserText)
        window.add_text(message, self.scrubber.text(message.text))

    def _add_turn(self, window: Window, state: TurnState, layout: Compacted, stale: bool) -> None:
        drop_thinking = state.round < layout.thinking_from or (stale and self.binds_thinking)
        if (key := (state.round, stale, drop_thinking)) not in self.rendered:
            turn = without_thinking(state.turn) if drop_thinking else state.turn
            turn = turn.model_copy(update={"response_id": None}) if stale else turn
            self.rendered[key] = turn, *size_of(turn)
        window.add(*self.rendered[key])
        for action in state.actions:
            assert action.tool_result is not None
            window.add_result(action.tool_result, *self._shown(action, action.tool_result, layout))

    def _shown(
        self, action: ActionState, result: ToolResult, layout: Compacted
    ) -> tuple[str, tuple[File, ...]]:
        """The part of a result's text and files that the layout has room for."""
        read_back, text, files = f'{self.recall}(id="{action.id}"', result.text, result.files
        if action.round < layout.results_from and (len(text) > NOT_WORTH_CLEARING_CHARS or files):
            return f"[Cleared to save room: {read_back}) reads it.]", ()
        text, cap = self.scrubber.text(text), layout.caps.get(action.id)
        if cap is None:
            return text, files
        if len(text) > cap:
            text = (
                f"{text[:cap]}\n[Cut at {cap} of {len(text)}: {read_back}, offset={cap}) reads on.]"
            )
        while chars_of(files) > cap:
            files = files[:-1]
        if len(files) < len(result.files):
            text += f"\n[There is no room to show file {len(files) + 1}, or any after it.]"
        return text, files


def earlier_messages(run: Run, scrubber: Scrubber) -> list[UserText | Turn]:
    """The job's history. Some providers insist that the user begins, and that the two alternate."""
    earlier: list[UserText | Turn] = []
    for role, messages in groupby(run.job.history, key=lambda message: message.role):
        text = scrubber.text("\n\n".join(message.content for message in messages))
        if role == "assistant" and not earlier:
            earlier.append(UserText(text=OPENING))
        earlier.append(UserText(text=text) if role == "user" else Turn(parts=(Text(text=text),)))
    return earlier


def chars_of(files: Sequence[File]) -> int:
    """The room that files take, as characters of text."""
    return int(sum(file.token_estimate for file in files) * FIRST_CHARS_PER_TOKEN) if files else 0


def size_of(turn: Turn) -> tuple[int, int]:
    """A turn's size, in characters and in bytes."""
    written = "".join(map(_part_as_text, turn.parts))
    opaque = sum(len(as_text(part.native)) for part in turn.parts if isinstance(part, Thinking))
    # Encrypted thinking is about twice as long as the text that it stands for.
    return len(written) + opaque // 2, len(written.encode()) + opaque


def _part_as_text(part: Text | Thinking | ToolCall) -> str:
    if isinstance(part, ToolCall):
        return as_text({"id": part.id, "name": part.name, "arguments": part.arguments})
    return part.text
