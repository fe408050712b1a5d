"""The web console for on-call staff."""

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from roundsman.store.store import Store
from roundsman_dispatcher.console.app import build_console
from roundsman_dispatcher.console.pages import ROOT, go_to


def mount_console(app: FastAPI, store: Store) -> None:
    """The console is an app of its own, so that its errors are pages and the API's stay JSON."""

    @app.get("/", include_in_schema=False)
    @app.get(ROOT, include_in_schema=False)
    async def open_console() -> RedirectResponse:
        return go_to("/")

    app.mount(ROOT, build_console(store))
