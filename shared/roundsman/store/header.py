"""A run's header: the hash beside its log that holds what scripts need to know of it.

runs/headers.lua describes the fields.
"""

import json
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, TypeAdapter

from roundsman.core.errors import Rejected
from roundsman.core.log import InboxMessage, WaitOpened
from roundsman.core.money import cap_in_micros
from roundsman.core.rules.handoffs import blocks_messages
from roundsman.core.state.run import Run
from roundsman.core.values import Json, as_text, one_line
from roundsman.core.views.snapshot import RunCopy
from roundsman.core.views.summary import TITLE_CHARS, HandoffSummary
from roundsman.core.views.waits import Wait
from roundsman.store.content import Content
from roundsman.store.formats import dump
from roundsman.store.keys import scope_of
from roundsman.store.redis.scripts import Reply
from roundsman.store.texts import index_entry

Place = Literal["queued", "sent", "leased", "waiting", "ended"]

_WAITS = TypeAdapter(list[WaitOpened])


class RunHeader(Reply):
    id: str
    format: int
    agent: str
    tenant: str
    title: str
    tags: Annotated[dict[str, str], BeforeValidator(json.loads)] = Field(default_factory=dict)
    start_at_ms: int | None = Field(None, alias="start_at")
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
    batch_id: str | None = Field(None, alias="batch")
    shares_money: bool = False
    """Set with a lease, if an ancestor's, a batch's or a tenant's cap also bounds the run."""
    any_model_paused: bool = False
    """Set with a lease, if a breaker or a rate limit holds back calls to any model."""
    packet_id: str | None = Field(None, alias="packet")
    place: Place
    token: str | None = None
    lost_by: str | None = None
    crashes: int = 0
    waited_ms: int = Field(0, alias="waited")
    cancelled_by: str | None = Field(None, alias="cancel")
    handoff: bool = False
    waits_json: str = Field("", alias="waits")
    messages_sent: int = Field(0, alias="sent")
    messages_read: int = Field(0, alias="heard")
    sent_before_cancel: int = 0
    blocks_messages: bool = Field(False, alias="deaf")
    idempotency_digest: str | None = Field(None, alias="claim")
    packed: bool = False
    archived: bool = False

    @property
    def waits(self) -> list[Wait]:
        entries = _WAITS.validate_json(self.waits_json) if self.waits_json else ()
        return [Wait.of(self.id, entry) for entry in entries]

    @property
    def parent_id(self) -> str | None:
        return self.ancestors.partition(" ")[0] or None

    @property
    def root_id(self) -> str:
        return self.ancestors.rpartition(" ")[2] or self.id

    @property
    def is_over(self) -> bool:
        """It has ended, and no decision by a person will send it on."""
        return self.place == "ended" and (not self.handoff or self.state == "user_cancel")

    @property
    def at_rest(self) -> bool:
        """It has ended, and no cancel or message is about to change that."""
        will_reopen = self.messages_sent > self.messages_read and not self.blocks_messages
        return self.place == "ended" and self.cancelled_by is None and not will_reopen

    @property
    def is_cold(self) -> bool:
        """Its content is packed or archived, so it must be restored before it can change."""
        return self.packed or self.archived

    def check_is_root(self) -> None:
        if self.parent_id:
            raise Rejected("not_a_root", f"Run {self.id} is a sub-agent's: use {self.root_id}.")


def state_fields(run: Run) -> dict[str, Json]:
    """The fields of the header that are copied from the run's state. One that is false is unset."""
    return {
        "state": run.state,
        "rounds": run.rounds,
        "spent": run.budget.own_micros,
        "held": run.budget.held_micros,
        "cap": cap_in_micros(run.limits.max_cost_usd),
        "deadline": run.budget.deadline_ms or False,
        "heard": run.conversation.inbox_read,
        "packet": run.ending.packet_id if run.ending else False,
        "handoff": run.handoff_open and 1,
        "waits": bool(waits := run.ledger.waits) and _WAITS.dump_json(waits).decode(),
        "deaf": blocks_messages(run) and 1,
    }


class NewRun:
    """A run on its way into Redis, as the arguments and payloads of a script."""

    def __init__(self, copy: RunCopy) -> None:
        run, packets = copy.rebuild()
        job, read = run.job, run.conversation.inbox_read
        inbox = [
            (str(n), dump(InboxMessage(message=m))) for n, m in enumerate(copy.unheard, read + 1)
        ]
        inbox += [(f"op:{op}", digest) for op, digest in copy.sends.items()]
        inbox += [(id, dump(signal)) for id, signal in copy.signals.items()]
        content = Content.of(copy, packets)
        self.content = content.payloads()
        self.inbox = [text for item in inbox for text in item]
        self.summary = None
        if run.ending and run.handoff_open:
            self.summary = HandoffSummary.of(packets[-1], run.ending.source)
        self.args: dict[str, Json] = {
            "id": run.id,
            "version": run.version,
            "priority": job.priority,
            "text": index_entry(job.prompt),
            "key": copy.claim or False,
            "handoff": filing(self.summary, is_open=True) if self.summary else False,
            "sizes": {"inbox": len(inbox), **content.sizes()},
            "state": state_fields(run),
            "fields": {
                "agent": job.agent,
                "tenant": job.tenant,
                "scope": scope_of(job.tenant),
                "title": one_line(job.prompt, TITLE_CHARS),
                "tags": bool(job.tags) and as_text(job.tags),
                "start_at": job.start_at_ms or False,
                "home": job.queue,
                "queue": job.queue,
                "created": copy.records[0].entries[0][0],
                "ancestors": " ".join(ancestor.run_id for ancestor in job.ancestors) or False,
                "signals": len(copy.signals) or False,
                "sent": read + len(copy.unheard),
                "cancel": copy.cancelled_by or False,
                "sent_before_cancel": bool(copy.cancelled_by) and read + copy.unheard_before_cancel,
            },
        }


def filing(summary: HandoffSummary, *, is_open: bool) -> dict[str, Json]:
    """What a script needs to list or unlist a handoff."""
    return {"id": summary.id, "reason": summary.reason, "group": summary.group, "open": is_open}
