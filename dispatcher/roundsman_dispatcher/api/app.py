"""The HTTP application."""

from fastapi import FastAPI

from roundsman.store.store import Store
from roundsman_dispatcher.api.probes import probes
from roundsman_dispatcher.upkeep import Upkeep


def build_app(store: Store, upkeep: Upkeep) -> FastAPI:
    app = FastAPI(title="Roundsman", openapi_url=None)
    app.include_router(probes(upkeep))
    return app
