"""A person on call, who goes by the packet and by what the outside world shows at that moment."""

import json
import time
from contextlib import suppress

from roundsman import Rejected, StoreUnavailable
from tests.chaos.batches import give_more
from tests.chaos.jobs import RECEIPT

LOOK_EVERY_S = 0.5
REVIEW_S = 1.5
"""How long a call waits for its approval, so that a deploy can come in between."""
EDITED_USD = 20
RAISED_LIMITS = {"max_rounds": 25}
TRY_AGAIN = ("handoff_closed", "no_such_packet", "conflict", "still_running")


def answer_handoffs(client, outside, given_up):
    while not given_up.wait(LOOK_EVERY_S):
        with suppress(StoreUnavailable):
            for packet in client.handoffs():
                try:
                    if packet.limit_hit == "batch_cost_usd" and "resume" in packet.options:
                        client.resolve(
                            packet.id, by="on-call", **give_more(client, packet, outside)
                        )
                    elif decision := decide(packet, outside):
                        client.resolve(packet.id, by="on-call", **decision)
                except Rejected as refusal:
                    if refusal.code not in TRY_AGAIN:
                        raise


def decide(packet, outside):
    """None to look again later. A decision is noted first, since its answer may be lost."""
    job = json.loads(packet.prompt)["key"]
    if "settle" in packet.options:
        return _settle(job, _first(packet, "unknown"), outside)
    if "approve" in packet.options:
        is_read = time.time() - packet.ended_at.timestamp() >= REVIEW_S
        return _approve(job, _first(packet, "awaiting_review"), outside) if is_read else None
    if packet.reason == "max_rounds" and packet.limits.max_rounds < RAISED_LIMITS["max_rounds"]:
        outside.record("resumed", job, rounds=packet.rounds, limits=RAISED_LIMITS)
        return {"resolution": "resume", "limits": RAISED_LIMITS}
    return {"resolution": "close"}


def _first(packet, status):
    return next(action for action in packet.actions if action.status == status)


def _settle(job, action, outside):
    if action.may_still_act:
        return None
    happened = bool(outside.seen("effect", job, key=action.idempotency_key))
    outside.record("settled", job, key=action.idempotency_key, happened=happened)
    result = RECEIPT if happened else None
    return {"resolution": "settle", "action_id": action.id, "happened": happened, "result": result}


def _approve(job, action, outside):
    """An amount that is not shown is taken to be the one for which approval was asked."""
    shown = action.arguments
    usd = shown.get("usd", outside.seen("proposed", job, step=shown["step"])[-1]["usd"])
    edit = shown | {"usd": EDITED_USD} if shown["step"] == 0 else None
    outside.record("approved", job, key=action.idempotency_key, usd=EDITED_USD if edit else usd)
    return {"resolution": "approve", "action_id": action.id, "arguments": edit}
