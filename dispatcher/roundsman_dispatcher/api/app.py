"""The HTTP application."""

import re
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.routing import Route

from roundsman import AsyncClient
from roundsman.store.store import Store
from roundsman_dispatcher.api import events, handoffs, problems, runs, usage
from roundsman_dispatcher.api.probes import probes
from roundsman_dispatcher.scheduler.loop import Scheduler


def build_app(store: Store, upkeep: Scheduler) -> FastAPI:
    app, api = FastAPI(openapi_url=None), _build_api(store)
    app.include_router(probes(upkeep))
    # An app of its own, so that its errors are always JSON, and those of pages never are.
    under_v1 = Route("/v1/", api)
    under_v1.path_regex = re.compile("/v1/")  # a mount would miss a path that holds a newline
    app.router.routes.append(under_v1)

    @app.get("/openapi.json")
    async def openapi() -> JSONResponse:
        document = api.openapi()
        document["components"]["schemas"]["Problem"] = problems.Problem.model_json_schema()
        return JSONResponse(document)

    return app


def _build_api(store: Store) -> FastAPI:
    api = FastAPI(
        title="Roundsman",
        version=version("roundsman"),
        openapi_url=None,
        redirect_slashes=False,
        responses=problems.RESPONSES,
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.store, api.state.client = store, AsyncClient(store=store)
    api.exception_handlers.update(problems.HANDLERS)
    for module in (runs, events, handoffs, usage):
        api.include_router(module.router, prefix="/v1")
    return api
