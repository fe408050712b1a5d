"""The dispatcher's HTTP application: the API under `/v1`, health checks and metrics."""

import asyncio
import re
from importlib.metadata import version

from fastapi import APIRouter, FastAPI, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.routing import Route

from roundsman import AsyncClient
from roundsman.core.errors import StoreUnavailable
from roundsman.store.store import Store
from roundsman_dispatcher.api import (
    agui,
    batches,
    errors,
    events,
    handoffs,
    runs,
    schedules,
    usage,
    waits,
)
from roundsman_dispatcher.metrics import exposition
from roundsman_dispatcher.scheduler.loop import Scheduler


def build_app(store: Store, scheduler: Scheduler, cors_origins: str = "") -> FastAPI:
    app, api = FastAPI(openapi_url=None), _build_api(store)
    app.include_router(probes(scheduler))
    # An app of its own, so that its errors are always JSON, and those of pages never are.
    under_v1 = Route("/v1/", _open_to(cors_origins, api) if cors_origins else api)
    under_v1.path_regex = re.compile("/v1/")  # a mount would miss a path that holds a newline
    app.router.routes.append(under_v1)

    @app.get("/openapi.json")
    async def openapi() -> JSONResponse:
        document = api.openapi()
        document["components"]["schemas"]["Problem"] = errors.Problem.model_json_schema()
        return JSONResponse(document)

    return app


def _open_to(origins: str, api: FastAPI) -> CORSMiddleware:
    # Around the app, since FastAPI answers an unexpected error outside its own middleware.
    return CORSMiddleware(
        api,
        allow_origins=origins.split(","),
        allow_methods=("GET", "POST"),
        allow_headers=("Authorization", "Idempotency-Key", "Last-Event-ID"),
        expose_headers=("Location", "Retry-After"),
    )


def _build_api(store: Store) -> FastAPI:
    api = FastAPI(
        title="Roundsman",
        version=version("roundsman"),
        openapi_url=None,
        redirect_slashes=False,
        responses=errors.RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.store, api.state.client = store, AsyncClient(store=store)
    api.exception_handlers.update(errors.HANDLERS)
    for module in (runs, waits, events, batches, handoffs, schedules, usage, agui):
        api.include_router(module.router, prefix="/v1")
    return api


def probes(scheduler: Scheduler) -> APIRouter:
    """The routes that need no token: health checks and metrics."""
    router = APIRouter(include_in_schema=False)

    @router.get("/healthz")
    @router.get("/readyz")
    async def health() -> Response:
        if scheduler.is_healthy:
            return PlainTextResponse("ok\n")
        return PlainTextResponse("the dispatcher cannot reach the store\n", status_code=503)

    @router.get("/metrics")
    async def metrics() -> Response:
        try:
            stats = await scheduler.stats()
        except StoreUnavailable:
            return PlainTextResponse("the store is unavailable\n", status_code=503)
        # With hundreds of agents this takes long enough to hold up the scheduler.
        return Response(
            await asyncio.to_thread(exposition, stats), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    return router
