"""A shop's backend, with a Celery app of its own. It submits jobs, and imports no agent code.

uvicorn examples.backend:api
celery -A examples.backend:tasks worker --queues shop
"""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from celery import Celery
from fastapi import FastAPI, HTTPException, Request
from pydantic import BaseModel
from standardwebhooks import Webhook, WebhookVerificationError

from roundsman import AsyncClient, Packet, Rejected

fleet = AsyncClient()
tasks = Celery("shop", broker=os.environ["ROUNDSMAN_REDIS_URL"])
webhook = Webhook(os.environ["PACKET_SECRET"])
latest: dict[str, Packet] = {}
"""By run. It stands in for the shop's database."""


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with fleet:
        yield


api = FastAPI(lifespan=lifespan)


class Ticket(BaseModel):
    id: str
    text: str
    order_id: str
    usd: float


@api.post("/tickets", status_code=202)
async def open_ticket(ticket: Ticket) -> dict[str, str]:
    order = ticket.model_dump(include={"order_id", "usd"})
    try:
        run = await fleet.submit("refunds", ticket.text, data=order, idempotency_key=ticket.id)
    except Rejected as refusal:
        raise HTTPException(422, refusal.message) from None
    return {"run_id": run.id}


@api.get("/tickets/{run_id}")
async def ticket_status(run_id: str) -> dict[str, str]:
    return {"status": latest[run_id].reason if run_id in latest else "open"}


@api.post("/packets", status_code=204)
async def receive_packet(request: Request) -> None:
    body = await request.body()
    try:
        webhook.verify(body, dict(request.headers))
    except WebhookVerificationError:
        raise HTTPException(401, "The signature is not valid.") from None
    packet = Packet.model_validate_json(body)
    # Packets may come twice, and in any order.
    known = latest.get(packet.run_id, packet)
    latest[packet.run_id] = max(known, packet, key=lambda each: (each.ended_at, each.final))


@tasks.task(name="shop.tell_customer")
def tell_customer(fields: dict[str, Any]) -> str | None:
    packet = Packet.model_validate(fields)
    return f"Run {packet.run_id}: {packet.output}" if packet.ok else None
