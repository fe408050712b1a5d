"""The routes that need no token."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from roundsman.core.errors import StoreUnavailable
from roundsman_dispatcher.metrics import exposition
from roundsman_dispatcher.scheduler.loop import Scheduler


def probes(upkeep: Scheduler) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/healthz")
    @router.get("/readyz")
    async def health() -> Response:
        if upkeep.is_healthy:
            return PlainTextResponse("ok\n")
        return PlainTextResponse("the dispatcher cannot reach the store\n", status_code=503)

    @router.get("/metrics")
    async def metrics() -> Response:
        try:
            stats = await upkeep.stats()
        except StoreUnavailable:
            return PlainTextResponse("the store is unavailable\n", status_code=503)
        return Response(exposition(stats), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
