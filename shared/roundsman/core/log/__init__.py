"""The entries of a run's log. A run's state is the result of applying them in order.

An entry's `kind`, field names and defaults are part of the stored format. Class names are not.
"""

from functools import cached_property
from typing import Annotated, Literal, Protocol

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator

from roundsman.core.delays import Delay
from roundsman.core.limits import Limits
from roundsman.core.log.edits import Edit
from roundsman.core.log.loops import CallsRequested, LoopAnswered, LoopPrompted, StateSaved
from roundsman.core.log.states import Closing, Effect, Reason, State, Status, WaitKind
from roundsman.core.log.transcript import AttachmentInfo, File, ModelErrorKind, Turn, Usage
from roundsman.core.manifest import Versions
from roundsman.core.model import Model
from roundsman.core.values import FORMAT, Data, Json, always, digest

SpendKind = Literal["model", "tool", "retry"]

VerdictKind = Literal[
    "allow",
    "review",  # it waits for a person
    "deny",  # the tool does not exist, or the policy said no
    "invalid",  # its arguments do not fit
    "refuse",  # the tool is over its cap, or this write was just made
    "block",  # the repetition rule
    "reuse",  # an equal read in this turn has the result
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


# The job and its workers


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


class EarlierMessage(Data):
    """A message of a conversation that began elsewhere."""

    role: Literal["user", "assistant"]
    content: str


class JobSubmitted(Data):
    """The first entry of every log."""

    kind: Literal["submitted"] = always("submitted")
    run_id: str
    agent: str
    queue: str
    tenant: str
    prompt: str
    data: Json = None
    attachments: tuple[AttachmentInfo, ...] = ()
    ancestors: tuple[Ancestor, ...] = ()
    """For a sub-agent's run: the runs above it, nearest first."""
    standing: tuple[InheritedWrite, ...] = ()
    """For a sub-agent of a fork: the writes that the fork inherited."""
    writes_to_review: tuple[str, ...] = ()
    """For a sub-agent of a fork or of a restored run: the tools whose calls need approval."""
    batch_id: str | None = None
    priority: int = 0
    tags: dict[str, str] = Field(default_factory=dict)
    model: str | None = None
    """The name of one of the agent's `models`."""
    history: tuple[EarlierMessage, ...] = ()
    start_at_ms: int | None = None
    asked_limits: dict[str, Json]
    limits: Limits
    versions: Versions
    traceparent: str | None = None

    @property
    def chars(self) -> int:
        """The length of the history and the prompt, which are in every request of the run."""
        return len(self.prompt) + sum(len(message.content) for message in self.history)

    @property
    def root_id(self) -> str:
        """The run at the top of this one's tree, which may be this one."""
        return self.ancestors[-1].run_id if self.ancestors else self.run_id


class RunStarted(Data):
    """The instructions, models and limits that the run keeps through later deploys."""

    kind: Literal["started"] = always("started")
    instructions: str
    models: tuple[Model, ...]
    """The model and then its fallbacks. A script is code, so it is not stored."""
    limits: Limits
    versions: Versions
    traceparent: str | None = None


class StateChanged(Data):
    kind: Literal["moved"] = always("moved")
    source: State
    target: State
    why: str
    spent_micros: int = 0
    stops_clock: bool = False
    """The time until the run next works does not count against `max_seconds`."""
    delay: Delay | None = None
    """What the run waits for, if the target is `waiting`."""


class TakenOver(Data):
    """The lease of `worker` expired, and another worker has the run."""

    kind: Literal["taken_over"] = always("taken_over")
    worker: str


class Isolated(Data):
    """The run is the only suspect on its worker, so a crash now is blamed on it."""

    kind: Literal["isolated"] = always("isolated")


# The conversation


class MessageReceived(Data):
    """A person's message: sent to the run, or given with a resolution."""

    kind: Literal["heard"] = always("heard")
    text: str
    by: str
    from_inbox: bool = True


class InstructionAdded(Data):
    """Text that Roundsman or the harness adds to the conversation."""

    kind: Literal["told"] = always("told")
    text: str
    by: Literal["code", "harness", "person"]
    """Only format 1 has `person`, and `Record` migrates it."""


class ToolsListed(Data):
    """The tools that an MCP server listed, or a framework offered, which the run keeps."""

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


class Compacted(Data):
    """How the conversation is laid out for the model from now on. The log loses nothing."""

    kind: Literal["compacted"] = always("compacted")
    level: int
    caps: dict[str, int] = Field(default_factory=dict)
    """How many characters are shown of each result that is cut."""
    thinking_from: int = 0
    """The first round whose thinking is still shown."""
    results_from: int = 0
    """The first round whose results are still shown."""
    kept_from: int = 0
    """The first round that is still shown. `note` and `summary` stand in for those before it."""
    note: str | None = None
    summary: str | None = None
    page_chars: int


# Model calls


class RequestSize(Data):
    chars: int = 0
    bytes: int = 0
    messages: int = 0
    tools_digest: str | None = None
    file_tokens: int = 0
    """The most tokens that the files in tools' results can take."""


class Bill(Data):
    """What one model call used and cost."""

    usage: Usage = Usage()
    counted: bool = False
    """False if the provider reported no usage, so that this is the worst case."""
    cost_micros: int = 0


class ModelRequested(Data):
    """A model call is about to be sent, and its worst-case cost is held."""

    kind: Literal["asked"] = always("asked")
    origin: str
    size: RequestSize = RequestSize()
    hold_micros: int = 0
    input_bound: int
    max_output_tokens: int = 0
    summary: bool = False
    scope: str | None = None
    """For a framework's call, which of its conversations it belongs to."""
    action_id: str | None = None
    """Set if it is made inside an attempt of that action."""

    @property
    def worst_case(self) -> Usage:
        return Usage(input_tokens=self.input_bound, output_tokens=self.max_output_tokens)


class RequestSent(Data):
    """The body of a model call, as its difference from an earlier one: see state/bodies.py.

    A call that is refused and repaired has several. They are committed with the call's outcome.
    """

    kind: Literal["sent"] = always("sent")
    fields: tuple[str, ...] | None = None
    """The names of all its fields, unless they are the same as before."""
    changes: SerializeAsAny[dict[str, Edit]] = Field(default_factory=dict)
    checksum: int


class Fingerprint(Data):
    """Digests of a request, by which a replay tells it from others that were made beside it."""

    messages: str
    instructions: str
    """With the tools and the output's schema."""


class ModelResponded(Data):
    """A new turn. As a rule, each of its tool calls becomes an action in the ledger."""

    kind: Literal["replied"] = always("replied")
    round: int
    turn: Turn
    bill: Bill | None = None
    """None if the harness wrote the turn itself."""
    only: tuple[str, ...] | None = None
    """The tools that the harness lets this turn run."""
    draft: bool = False
    scope: str | None = None
    """Set if a framework asked for it. Its calls then wait for `CallsRequested`."""
    fingerprint: Fingerprint | None = None
    """Set if the framework asked in another conversation than its main one."""


class NestedCallAnswered(Data):
    """The reply to a model call that a tool made. It is no turn, and is never given again."""

    kind: Literal["nested"] = always("nested")
    bill: Bill
    text: str = ""


class SummaryReceived(Data):
    kind: Literal["summarised"] = always("summarised")
    bill: Bill


class ModelFailed(Data):
    kind: Literal["ask_failed"] = always("ask_failed")
    trouble: ModelErrorKind | Literal["interrupted"]
    message: str
    usage: Usage | None = None
    cost_micros: int = 0
    token_limit: int | None = None
    """Set if the provider allows a request fewer tokens than the model was thought to take."""


class ModelRuledOut(Data):
    """Calling this model again would not help, so the run goes to a fallback."""

    kind: Literal["ruled_out"] = always("ruled_out")
    origin: str


class OutageStarted(Data):
    """Every model that the run can use is behind an open breaker."""

    kind: Literal["outage"] = always("outage")


# Tool calls


class CallValidated(Data):
    """The verdict on whether a call may run."""

    kind: Literal["judged"] = always("judged")
    action_id: str
    verdict: VerdictKind
    why: str = ""
    no_such_tool: bool = False
    estimate_micros: int = 0
    agent_version: str
    fingerprint: str | None = None
    """Set if the call's result is to count towards the repetition rule."""
    polls: bool = False
    preview: str | None = None
    arguments: dict[str, Json] | None = None
    """The arguments with their defaults written out, if a person may let the call run."""
    shown: str | None = None
    """A digest of what those arguments meant to the tool when the person was shown them."""


class AttemptStarted(Data):
    """The intent to call a tool. It is stored, with its cost held, before the tool is called."""

    kind: Literal["attempted"] = always("attempted")
    action_id: str
    effect: Effect
    hold_micros: int = 0
    contained: bool = False
    """It changes only the run's own sandbox."""
    timeout_s: float | None = None
    """Set for a write."""


ErrorKind = Literal["sandbox_lost", "partly_done"]
"""Marks the errors of built-in tools that later calls take into account."""


class AttemptEnded(Data):
    """The run has stopped waiting for an attempt."""

    kind: Literal["attempt_ended"] = always("attempt_ended")
    action_id: str
    outcome: Outcome
    error: str | None = None
    error_kind: ErrorKind | None = None
    may_still_act: bool = False
    running_on: str | None = None
    """The worker on which this attempt of a write may still be running."""


class AttemptStopped(Data):
    """An attempt that was left running is over, or its worker is gone."""

    kind: Literal["attempt_stopped"] = always("attempt_stopped")
    action_id: str


class CallReconciled(Data):
    """What the tool's `reconcile` found out about an attempt in doubt."""

    kind: Literal["reconciled"] = always("reconciled")
    action_id: str
    finding: Literal["happened", "not_happened", "unknown"]


class ChildRequested(Data):
    """The intent to start a sub-agent's run. This run's clock stops until its children end."""

    kind: Literal["delegated"] = always("delegated")
    action_id: str


class ChildFinished(Data):
    """A sub-agent's run is over. What it and its own children used now counts as this run's."""

    kind: Literal["rejoined"] = always("rejoined")
    action_id: str
    micros: dict[SpendKind, int] = Field(default_factory=dict)
    usage: Usage = Field(default_factory=Usage)
    used_ms: int = 0
    running_on: str | None = None
    """A worker on which one of the child's writes may still be running."""


class WaitOpened(Data):
    """A tool has returned a wait. Its call stays open until a signal, an answer or `until_ms`."""

    kind: Literal["wait_opened"] = always("wait_opened")
    action_id: str
    waits_for: WaitKind
    until_ms: int
    name: str | None = None
    question: str | None = None
    expects: dict[str, Json] | None = None
    """The JSON schema of the payload or the answer."""
    task_id: str | None = None
    """Set if it waits for a task. Should the task fail, a second `AttemptEnded` says how."""


class SignalReceived(Data):
    """A signal or an answer has reached a wait. With no `fault`, it is the call's result."""

    kind: Literal["signalled"] = always("signalled")
    action_id: str
    by: str
    fault: str | None = None


REJECTED = "A reviewer rejected this call."


class CallFinished(Data):
    """A call's final status, and the result or error that the model is given."""

    kind: Literal["closed"] = always("closed")
    action_id: str
    tool: str
    status: Status
    result: Json = None
    error: str | None = None
    rejected: bool = False
    """It is `denied` because a reviewer rejected it."""
    files: tuple[File, ...] = ()
    """The images and PDFs that the tool returned. In `result`, a note stands for each."""


# Progress and endings


class AnswerChecked(Data):
    """The model's turn had no calls. Without a `fault`, it is a whole final answer."""

    kind: Literal["answered"] = always("answered")
    fault: str | None = None
    typed: bool = False
    output: Json = None
    """Set if `typed`. Any other answer is the turn's text."""


class ProgressChecked(Data):
    """What `done_when` found, as a change from what it found before."""

    kind: Literal["assessed"] = always("assessed")
    covered: dict[str, Json] = Field(default_factory=dict)
    uncovered: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None


class Stop(Data):
    """A reason to end the run. It is stored with what caused it, so that a crash cannot lose it."""

    kind: Literal["stop"] = always("stop")
    reason: Reason
    detail: str
    limit_hit: str | None = None
    cap_of: str | None = None
    """If the limit is not the run's own: an ancestor's id, or `tenant`."""
    source: str | None = None
    """What failed, such as a tool or a model. Handoffs with one source are shown as one group."""
    needs: int | None = None
    """How much of that limit the next call needs, if that is known: micros, tokens or bytes."""


class RunEnded(Data):
    kind: Literal["ended"] = always("ended")
    packet_id: str
    reason: Reason
    detail: str
    limit_hit: str | None = None
    cap_of: str | None = None
    source: str | None = None
    needs: int | None = None
    handoff: bool
    expires_at_ms: int | None = None


# What people do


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
    digest: str | None = None
    """Of the whole decision, so that one which is sent twice is known for what it is."""


class Resumed(Data):
    """The run goes on after an ending."""

    kind: Literal["resumed"] = always("resumed")
    limits: Limits | None = None
    allow: str | None = None
    """A denied action that is to run after all."""
    retry: tuple[str, ...] = ()
    """The failed actions to try again."""
    afresh: bool = False
    """Rounds and time are counted from here."""


class Imported(Data):
    """The run came from another store. Its clock has stood still since it was copied."""

    kind: Literal["imported"] = always("imported")
    copied_at_ms: int


class Inherited(Data):
    """The entries from here to `Forked` are a copy of the first rounds of `source`."""

    kind: Literal["inherited"] = always("inherited")
    source: str


class Forked(Data):
    """The fork's own life begins, with fresh money, rounds and time."""

    kind: Literal["forked"] = always("forked")
    run_id: str
    source: str
    standing: tuple[InheritedWrite, ...] = ()
    writes_to_review: tuple[str, ...] = ()
    """The write tools that the source used. Each call of one needs approval."""


class Restored(Data):
    """The store was restored from a backup, so the run may have done more than its log shows."""

    kind: Literal["restored"] = always("restored")


Entry = Annotated[
    (JobSubmitted | RunStarted | StateChanged | TakenOver | Isolated)
    | (MessageReceived | InstructionAdded | ToolsListed | ListingFailed | Compacted)
    | (ModelRequested | RequestSent | ModelResponded | SummaryReceived | ModelFailed)
    | (ModelRuledOut | OutageStarted | NestedCallAnswered)
    | (CallsRequested | StateSaved | LoopAnswered | LoopPrompted)
    | (CallValidated | AttemptStarted | AttemptEnded | AttemptStopped)
    | (CallReconciled | ChildRequested | ChildFinished | CallFinished)
    | (WaitOpened | SignalReceived)
    | (AnswerChecked | ProgressChecked | Stop | RunEnded)
    | (HandoffClaimed | CallApproved | HandoffResolved | Resumed)
    | (Imported | Inherited | Forked | Restored),
    Field(discriminator="kind"),
]
TimedEntry = tuple[int, Entry]
"""An entry, and its time in milliseconds."""

ChangesPacket = RunEnded | HandoffResolved | HandoffClaimed | Restored


# What is stored


class Record(Data):
    """The entries of one commit."""

    format: int = always(FORMAT)
    entries: tuple[TimedEntry, ...]

    @field_validator("entries")
    @classmethod
    def _migrate(cls, entries: tuple[TimedEntry, ...], info: ValidationInfo) -> object:
        if info.data.get("format") != 1:
            return entries
        return tuple((at_ms, _from_format_1(entry)) for at_ms, entry in entries)


def was_rejected_in_format_1(error: str | None) -> bool:
    """Format 1 showed a rejection only in the text of a denied call's error."""
    return (error or "").startswith(REJECTED)


def named_no_tool_in_format_1(why: str | None) -> bool:
    """Likewise for a call to a tool that does not exist."""
    return (why or "").removeprefix("Denied: ").startswith("There is no tool named ")


def _from_format_1(entry: Entry) -> Entry:
    if isinstance(entry, CallValidated) and entry.verdict == "deny":
        return entry.model_copy(update={"no_such_tool": named_no_tool_in_format_1(entry.why)})
    if isinstance(entry, InstructionAdded) and entry.by == "person":
        return MessageReceived(text=entry.text, by="person", from_inbox=False)
    if isinstance(entry, CallFinished) and entry.status == "denied":
        return entry.model_copy(update={"rejected": was_rejected_in_format_1(entry.error)})
    if isinstance(entry, AttemptEnded) and entry.error:  # only its text said what kind it was
        if entry.error.startswith("The sandbox was lost, "):
            return entry.model_copy(update={"error_kind": "sandbox_lost"})
        if entry.error.endswith("The call failed, but may have been done in part."):
            return entry.model_copy(update={"error_kind": "partly_done"})
    return entry


Piece = tuple[Literal["text_delta", "thinking", "reset"], str]


class Deltas(Data):
    """Text of a reply in progress. It is there for live readers, and changes no state."""

    format: int = FORMAT
    pieces: tuple[Piece, ...]


class InboxMessage(Data):
    """A message that was sent to a run, and is not yet in its log."""

    format: int = FORMAT
    message: MessageReceived


class Addressed(Protocol):
    """A wait, as a signal finds it."""

    @property
    def action_id(self) -> str: ...

    @property
    def name(self) -> str | None: ...


class Signal(Data):
    """A signal or an answer that was sent to a run, and that no wait has taken yet."""

    format: int = FORMAT
    name: str | None = None
    action_id: str | None = None
    """Set for an answer, in place of `name`."""
    payload: Json = None
    by: str
    at_ms: int = 0
    number: int = 0
    """The store sets these two, which put signals in order."""

    def is_for(self, wait: Addressed) -> bool:
        return self.action_id == wait.action_id if self.action_id else self.name == wait.name


class LateResult(Data):
    """What an attempt returned after the run had stopped waiting for it. It changes no state."""

    format: int = FORMAT
    action_id: str
    attempt: int
    result: Json = None
    error: str | None = None
