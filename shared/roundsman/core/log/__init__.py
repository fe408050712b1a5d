"""The entries of a run's log. A run is nothing but these, applied in order."""

from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from roundsman.core.limits import Limits
from roundsman.core.log.states import Closing, Effect, Reason, State, Status
from roundsman.core.log.transcript import AttachmentInfo, ModelErrorKind, Turn, Usage
from roundsman.core.manifest import Versions
from roundsman.core.model import Model
from roundsman.core.values import FORMAT, Data, Json, always, digest

SpendKind = Literal["model", "tool", "retry"]
VerdictKind = Literal[
    "allow",
    "review",  # waits for a person
    "deny",  # an unknown tool, or the policy's word
    "invalid",  # bad arguments
    "refuse",  # over the tool's cap, or a write that was just made
    "block",  # the repetition rule
    "reuse",  # an equal read of this turn has the answer
    "inherit",  # the run that this one was forked from has made this write
]
Outcome = Literal[
    "returned",
    "tool_error",
    "transient",
    "raised",  # any other exception
    "timed_out",
    "lost",  # its worker died, or was paused past its lease
    "abandoned",  # a read that the run stopped waiting for
    "withdrawn",  # the intent was stored, but the tool was never called
]


class Ancestor(Data):
    run_id: str
    agent: str


class InheritedWrite(Data):
    """A write that a fork's source made after the point of the fork."""

    fingerprint: str
    wording: str | None = None
    in_brief: str
    status: Status
    result: Json = None


class JobSubmitted(Data):
    kind: Literal["submitted"] = always("submitted")
    run_id: str
    agent: str
    queue: str
    tenant: str
    prompt: str
    data: Json = None
    attachments: tuple[AttachmentInfo, ...] = ()
    ancestors: tuple[Ancestor, ...] = ()
    """Nearest first."""
    standing: tuple[InheritedWrite, ...] = ()
    """Handed down to the sub-agents of a fork."""
    writes_to_review: tuple[str, ...] = ()
    """Handed down to the sub-agents of a fork, or of a restored run."""
    priority: int = 0
    asked_limits: dict[str, Json]
    limits: Limits
    versions: Versions
    traceparent: str | None = None

    @property
    def root_id(self) -> str:
        """The run at the top of this one's tree, which may be this one."""
        return self.ancestors[-1].run_id if self.ancestors else self.run_id


class RunStarted(Data):
    """The terms that the run keeps through later deploys."""

    kind: Literal["started"] = always("started")
    instructions: str
    models: tuple[Model, ...]
    """The model and then its fallbacks; none for a scripted agent."""
    limits: Limits
    versions: Versions
    traceparent: str | None = None


class StateChanged(Data):
    kind: Literal["moved"] = always("moved")
    source: State
    target: State
    why: str
    spent_micros: int = 0


class TakenOver(Data):
    kind: Literal["taken_over"] = always("taken_over")
    worker: str
    """The one that lost the lease."""


class Isolated(Data):
    """No other suspect is running on this worker, so a crash now is blamed on this run."""

    kind: Literal["isolated"] = always("isolated")


class InstructionAdded(Data):
    kind: Literal["told"] = always("told")
    text: str
    by: Literal["person", "code", "harness"]


class MessageReceived(Data):
    """A message that was sent to the run."""

    kind: Literal["heard"] = always("heard")
    text: str
    by: str


class Compacted(Data):
    """How the log is laid out for the model from now on. The log itself loses nothing."""

    kind: Literal["compacted"] = always("compacted")
    level: int
    caps: dict[str, int] = Field(default_factory=dict)
    """How many characters are shown of each result that is cut."""
    thinking_from: int = 0
    results_from: int = 0
    kept_from: int = 0
    """Like the two above, a round. What came before it is replaced by `note` and `summary`."""
    note: str | None = None
    summary: str | None = None
    page_chars: int


class RequestSize(Data):
    chars: int = 0
    bytes: int = 0
    messages: int = 0
    tools_digest: str | None = None


class ModelRequested(Data):
    """A model call is about to be sent, and its worst case is held."""

    kind: Literal["asked"] = always("asked")
    origin: str
    size: RequestSize = RequestSize()
    hold_micros: int = 0
    input_bound: int
    max_output_tokens: int = 0
    summary: bool = False

    @property
    def worst_case(self) -> Usage:
        return Usage(input_tokens=self.input_bound, output_tokens=self.max_output_tokens)


class Bill(Data):
    usage: Usage = Usage()
    counted: bool = False
    """False if the server reported no usage, so that this is the worst case."""
    cost_micros: int = 0


class ModelResponded(Data):
    kind: Literal["replied"] = always("replied")
    round: int
    turn: Turn
    bill: Bill | None = None
    """None if the harness wrote the turn itself."""
    only: tuple[str, ...] | None = None
    """The tools that the harness lets this turn run."""
    draft: bool = False


class SummaryReceived(Data):
    kind: Literal["summarised"] = always("summarised")
    bill: Bill


class ModelFailed(Data):
    kind: Literal["ask_failed"] = always("ask_failed")
    trouble: ModelErrorKind | Literal["interrupted"]
    message: str
    usage: Usage | None = None
    cost_micros: int = 0


class OutageStarted(Data):
    """Every model that the run can use is behind an open breaker."""

    kind: Literal["outage"] = always("outage")


class ModelRuledOut(Data):
    """Asking this model again would not help."""

    kind: Literal["ruled_out"] = always("ruled_out")
    origin: str


class CallValidated(Data):
    kind: Literal["judged"] = always("judged")
    action_id: str
    verdict: VerdictKind
    why: str = ""
    estimate_micros: int = 0
    agent_version: str
    fingerprint: str | None = None
    """Set if the outcome is to count towards the repetition rule."""
    polls: bool = False
    preview: str | None = None
    arguments: dict[str, Json] | None = None
    """The arguments with their defaults written out, if a person may let the call run."""
    shown: str | None = None
    """A digest of what those arguments meant to the tool when the person was shown them."""


class AttemptStarted(Data):
    """The intent: stored, with its cost held, before the tool is called."""

    kind: Literal["attempted"] = always("attempted")
    action_id: str
    effect: Effect
    hold_micros: int = 0
    contained: bool = False
    """It changes only the run's own sandbox."""
    timeout_s: float | None = None
    """Set for a write."""


class AttemptEnded(Data):
    kind: Literal["attempt_ended"] = always("attempt_ended")
    action_id: str
    outcome: Outcome
    error: str | None = None
    may_still_act: bool = False
    running_on: str | None = None
    """The worker on which this attempt of a write may still be running."""


class AttemptStopped(Data):
    """An attempt that was left running is over, or its worker is gone."""

    kind: Literal["attempt_stopped"] = always("attempt_stopped")
    action_id: str


class ChildRequested(Data):
    """The intent to start a child run. The run's own clock stops until its children are back."""

    kind: Literal["delegated"] = always("delegated")
    action_id: str


class ChildFinished(Data):
    """A child is over. What it and its own children used is now this run's."""

    kind: Literal["rejoined"] = always("rejoined")
    action_id: str
    micros: dict[SpendKind, int] = Field(default_factory=dict)
    usage: Usage = Field(default_factory=Usage)
    used_ms: int = 0
    running_on: str | None = None
    """A worker on which one of the child's writes may still be running."""


class ToolsListed(Data):
    """The tools that a server named, which the run keeps."""

    kind: Literal["listed"] = always("listed")
    source: str
    tools: Json = None

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.source, self.tools])


class ListingFailed(Data):
    kind: Literal["listing_failed"] = always("listing_failed")
    source: str
    error: str


class CallReconciled(Data):
    kind: Literal["reconciled"] = always("reconciled")
    action_id: str
    finding: Literal["happened", "not_happened", "unknown"]


class CallFinished(Data):
    """An action's last word: what the model will be told."""

    kind: Literal["closed"] = always("closed")
    action_id: str
    tool: str
    status: Status
    result: Json = None
    error: str | None = None


class AnswerChecked(Data):
    """The model's turn had no calls. Without a `fault`, it is a whole final answer."""

    kind: Literal["answered"] = always("answered")
    fault: str | None = None
    typed: bool = False
    output: Json = None
    """Set if `typed`; any other answer is the turn's text."""


class ProgressChecked(Data):
    """What `done_when` found, as a change from what it found before."""

    kind: Literal["assessed"] = always("assessed")
    covered: dict[str, Json] = Field(default_factory=dict)
    uncovered: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None


class Stop(Data):
    """A cause to end, stored with what gave rise to it so that a crash cannot lose it."""

    kind: Literal["stop"] = always("stop")
    reason: Reason
    detail: str
    limit_hit: str | None = None
    cap_of: str | None = None
    """If the limit is not the run's own: an ancestor's id, or `tenant`."""


class RunEnded(Data):
    kind: Literal["ended"] = always("ended")
    packet_id: str
    reason: Reason
    detail: str
    limit_hit: str | None = None
    cap_of: str | None = None
    """If the limit is not the run's own: an ancestor's id, or `tenant`."""
    handoff: bool
    expires_at_ms: int | None = None


class HandoffClaimed(Data):
    kind: Literal["claimed"] = always("claimed")
    by: str
    released: bool = False


class CallApproved(Data):
    kind: Literal["approved"] = always("approved")
    action_id: str
    arguments: dict[str, Json] | None = None
    """Set if the reviewer edited them."""


class HandoffResolved(Data):
    kind: Literal["resolved"] = always("resolved")
    resolution: Closing
    by: str
    note: str | None = None
    action_id: str | None = None
    closes_handoff: bool


class Imported(Data):
    """The run came from another store. Its clock has stood still since it was copied."""

    kind: Literal["imported"] = always("imported")
    copied_at_ms: int


class Inherited(Data):
    """What follows, up to `Forked`, is a copy of that run's first rounds."""

    kind: Literal["inherited"] = always("inherited")
    source: str


class Forked(Data):
    """The run is its own from here, with fresh money, rounds and time."""

    kind: Literal["forked"] = always("forked")
    run_id: str
    source: str
    standing: tuple[InheritedWrite, ...] = ()
    writes_to_review: tuple[str, ...] = ()
    """The write tools that the source used. Each call of one needs approval."""


class Restored(Data):
    """The store was restored from a backup, so the run may have done more than its log shows."""

    kind: Literal["restored"] = always("restored")


class Resumed(Data):
    kind: Literal["resumed"] = always("resumed")
    limits: Limits | None = None
    allow: str | None = None
    retry: tuple[str, ...] = ()
    """The failed actions to try again."""
    afresh: bool = False
    """Rounds and time are counted from here."""


Entry = Annotated[
    JobSubmitted
    | RunStarted
    | StateChanged
    | TakenOver
    | Isolated
    | InstructionAdded
    | MessageReceived
    | Compacted
    | SummaryReceived
    | ModelRequested
    | ModelResponded
    | ModelFailed
    | OutageStarted
    | ModelRuledOut
    | CallValidated
    | AttemptStarted
    | AttemptEnded
    | AttemptStopped
    | ChildRequested
    | ChildFinished
    | ToolsListed
    | ListingFailed
    | CallReconciled
    | CallFinished
    | AnswerChecked
    | ProgressChecked
    | Stop
    | RunEnded
    | HandoffClaimed
    | CallApproved
    | HandoffResolved
    | Imported
    | Inherited
    | Forked
    | Restored
    | Resumed,
    Field(discriminator="kind"),
]
ChangesPacket = RunEnded | HandoffResolved | HandoffClaimed | Restored


class Record(Data):
    """The entries of one atomic write, each with its time in milliseconds."""

    format: int = always(FORMAT)
    entries: tuple[tuple[int, Entry], ...]


class Deltas(Data):
    """Text of a reply in progress. It is there for live readers, and changes no state."""

    format: int = FORMAT
    pieces: tuple[tuple[Literal["text_delta", "thinking"], str], ...]


class InboxMessage(Data):
    """A message in a run's inbox."""

    format: int = FORMAT
    message: MessageReceived


class LateResult(Data):
    """What an attempt returned after the run had stopped waiting for it. It changes no state."""

    format: int = FORMAT
    action_id: str
    attempt: int
    result: Json = None
    error: str | None = None
