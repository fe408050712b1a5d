"""What the store answers with."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from pydantic import Field

from roundsman.core.log import MessageReceived
from roundsman.core.manifest import Manifest
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.values import Data
from roundsman.core.views.metrics import Series

Place = Literal["queued", "sent", "leased", "waiting", "ended"]
Cause = Literal["cancel", "ended", "deadline", "crashes", "gone"]


class RoundMessage(NamedTuple):
    run_id: str
    version: int
    queue: str


class Offer(NamedTuple):
    """An agent, as workers offered it when the store was asked."""

    manifest: Manifest
    sha1: str


class Lessee(TypedDict):
    """A worker, and how long its leases last."""

    name: str
    lease_ms: int


class RunHeader(Data):
    """A run's hash, which lua/_shared.lua describes."""

    id: str
    format: int
    agent: str
    tenant: str
    title: str
    queue: str
    serial: int
    created_ms: int = Field(alias="created")
    version: int
    op: str
    state: str
    rounds: int
    spent_micros: int = Field(alias="spent")
    spent_below_micros: int = Field(0, alias="spent_below")
    ancestors: str = ""
    shares_money: bool = False
    packet_id: str | None = Field(None, alias="packet")
    place: Place
    token: str | None = None
    lost_by: str | None = None
    crashes: int = 0
    waited_ms: int = Field(0, alias="waited")
    cancelled_by: str | None = Field(None, alias="cancel")
    handoff: bool = False
    sent: int = 0
    heard: int = 0
    sent_before_cancel: int = 0
    deaf: bool = False
    archived: bool = False

    @property
    def parent_id(self) -> str | None:
        return self.ancestors.partition(" ")[0] or None

    @property
    def root_id(self) -> str:
        return self.ancestors.rpartition(" ")[2] or self.id

    @property
    def is_presumed(self) -> bool:
        """Of a lease: the store has yet to grant it, with its first write."""
        return self.place != "leased"

    @property
    def is_over(self) -> bool:
        """It has ended, and nothing that a person may decide will send it on."""
        return self.place == "ended" and (not self.handoff or self.state == "user_cancel")

    @property
    def at_rest(self) -> bool:
        """It has ended, and no cancel or message is about to change that."""
        undisturbed = self.cancelled_by is None and (self.deaf or self.sent == self.heard)
        return self.place == "ended" and undisturbed


@dataclass(frozen=True)
class Inbox:
    cancelled_by: str | None
    before_cancel: list[MessageReceived]
    """The messages that wait: all of them, if there is no cancel."""


class Grant(NamedTuple):
    answer: Literal["ok", "spent", "held", "fenced"]
    micros: int = 0
    cap_of: str | None = None
    """An ancestor's id, or `tenant`."""


class Committed(NamedTuple):
    must_send: bool
    """The run keeps its slot, and the worker is to send its next message."""
    cancelled_by: str | None
    has_mail: bool
    holds_room: bool
    """For the result of the write in flight, if there is one."""
    room: StoreMemory


class LogItem(NamedTuple):
    """One item of a run's log, not yet parsed."""

    version: int
    position: int
    """0 for a record. Live text, and pointers to descendants' lines, follow it."""
    kind: str
    text: str
    op: str

    @classmethod
    def read(cls, place: str, kind: str, text: str, op: str) -> "LogItem":
        version, position = map(int, place.split("-"))
        return cls(version, position, kind, text, op)


@dataclass(frozen=True)
class Renewal:
    lost: list[str]
    cancelled: dict[str, str]
    """Who cancelled the run of each token."""
    manifests_known: bool
    room: StoreMemory


@dataclass(frozen=True)
class Gate:
    wait_until_ms: int | None
    breaker_open: bool
    probe_failed: bool


class QueueLoad(NamedTuple):
    queue: str
    queued: int
    slots: int
    busy: int


class SinkHealth(NamedTuple):
    label: str
    id: str
    waiting: int
    failing_since_ms: int | None
    error: str | None


class Heartbeat(Data):
    worker: str
    queues: list[str]
    agents: list[str]
    slots: int
    """0 while it is not consuming."""
    busy: int


@dataclass(frozen=True)
class FleetStats:
    counters: dict[Series, int]
    agents: list[str]
    queues: list[QueueLoad]
    workers: list[Heartbeat]
    breakers: dict[str, bool]
    """Whether it is open now, for each model whose breaker ever was."""
    has_dispatcher: bool
    sinks: list[SinkHealth]
    oldest_handoff_ms: int
    """How long it has been open; 0 if there is none."""
    room: StoreMemory
