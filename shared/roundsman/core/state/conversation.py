"""A run's conversation: what was said, and how it is laid out for the model."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Literal, Self

from roundsman.core import log
from roundsman.core.log.transcript import AttachmentInfo, ToolResult, Turn, UserText
from roundsman.core.state.ledger import ActionState

FIRST_CHARS_PER_TOKEN = 3.0
PLAUSIBLE_CHARS_PER_TOKEN = (0.5, 8.0)
OBSERVATIONS_AVERAGED = 3
SMOOTHING = 0.15

Quotable = str | Turn | ToolResult | AttachmentInfo
Trail = list[Quotable | log.ModelRequested | log.RequestSent]


@dataclass(slots=True)
class TokenEstimate:
    """How many characters make a token, for one model. It steers compaction, and never money."""

    chars_per_token: float = FIRST_CHARS_PER_TOKEN
    observations: int = 0
    refused_chars: int | None = None
    """The size of the last request that the provider found too long."""
    token_limit: int | None = None
    """The most tokens that the provider has said a request may take, if under the window."""

    def observe(self, chars: int, tokens: int) -> None:
        least, most = PLAUSIBLE_CHARS_PER_TOKEN
        if tokens <= 0 or not least <= (seen := chars / tokens) <= most:
            return
        self.observations += 1
        weight = 1 / self.observations if self.observations <= OBSERVATIONS_AVERAGED else SMOOTHING
        self.chars_per_token += weight * (seen - self.chars_per_token)


@dataclass(slots=True)
class TurnState:
    """A model's turn, with one action for each of its calls."""

    turn: Turn
    actions: tuple[ActionState, ...]
    round: int
    index: int
    """Its position in the timeline."""
    allowed_tools: tuple[str, ...] | None
    draft: bool
    fingerprints: set[str | None] = field(default_factory=set)
    """Those of the calls that have been validated so far."""
    validated_by: str | None = None
    """The version of the agent that last validated one of its calls."""


@dataclass(slots=True)
class Conversation:
    timeline: list[UserText | TurnState]
    """The prompt, and then each turn and message in order."""
    trail: Trail
    """All that a request can quote, and the requests, in the log's order. It only ever grows."""
    turns: list[TurnState] = field(default_factory=list)
    model_turns: int = 0
    """How many of the turns a model took, and not the harness."""
    listings: dict[str, log.ToolsListed] = field(default_factory=dict)

    # Messages
    messages: list[str] = field(default_factory=list)
    inbox_read: int = 0
    """How many of the messages came through the inbox."""
    last_message_index: int = 0
    owes: Literal["turn", "answer"] | None = None
    """What the model must give in reply to the last message, before the run can succeed."""
    harness_said: str | None = None

    # Compaction and caching
    layout: log.Compacted | None = None
    edited_through: int = 0
    """The last round whose request is no longer the beginning of the next request."""
    tools_digest: str | None = None
    estimates: defaultdict[str, TokenEstimate] = field(
        default_factory=lambda: defaultdict(TokenEstimate)
    )

    @classmethod
    def of(cls, job: log.JobSubmitted) -> Self:
        earlier = (message.content for message in job.history)
        return cls([UserText(text=job.prompt)], [*earlier, job.prompt, *job.attachments])

    @property
    def last_turn(self) -> TurnState | None:
        return self.turns[-1] if self.turns else None

    def on_message(self, entry: log.MessageReceived, *, was_complete: bool) -> None:
        self.last_message_index = len(self.timeline)
        self.timeline.append(UserText(text=entry.text))
        self.trail.append(entry.text)
        self.messages.append(entry.text)
        self.inbox_read += entry.from_inbox
        # If nothing was missing before the message, `done_when` cannot tell when it is dealt with.
        self.owes = "answer" if was_complete else "turn"

    def on_instruction(self, entry: log.InstructionAdded) -> None:
        self.timeline.append(UserText(text=entry.text))
        self.trail.append(entry.text)
        if entry.by == "harness":
            self.harness_said = entry.text

    def on_requested(self, entry: log.ModelRequested) -> None:
        self.trail.append(entry)
        if not (entry.summary or entry.scope):
            if self.tools_digest not in (None, entry.size.tools_digest):
                self.edited_through = len(self.turns)
            self.tools_digest = entry.size.tools_digest

    def on_responded(self, entry: log.ModelResponded, actions: tuple[ActionState, ...]) -> None:
        index = len(self.timeline)
        turn = TurnState(entry.turn, actions, entry.round, index, entry.only, entry.draft)
        self.turns.append(turn)
        self.timeline.append(turn)
        self.trail.append(entry.turn)
        self.model_turns += entry.bill is not None
        self.harness_said = None
        # A framework may show the model a message late, so only its answer settles one.
        if entry.scope is None and (self.owes == "turn" or not actions):
            self.owes = None

    def on_validated(self, entry: log.CallValidated) -> None:
        self.turns[-1].validated_by = entry.agent_version
        self.turns[-1].fingerprints.add(entry.fingerprint)

    def on_compacted(self, entry: log.Compacted) -> bool:
        """Return whether it changes something that the model has already been sent."""
        caps_before = self.layout.caps if self.layout else {}
        recut = {id for id, cap in entry.caps.items() if caps_before.get(id) != cap}
        unsent = {action.id for action in self.turns[-1].actions} if self.turns else set()
        self.layout = entry
        self.trail += filter(None, (entry.note, entry.summary))
        if edits := entry.level > 1 or not recut <= unsent:
            self.edited_through = len(self.turns)
        return edits
