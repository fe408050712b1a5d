"""The commands that serve until they are stopped."""

from typing import Annotated

import typer

from roundsman.settings import Settings
from roundsman_kit.apps import load_agents
from roundsman_kit.embedded.store import using_store


def worker(
    app: str,
    concurrency: Annotated[int, typer.Option(min=1)] = 256,
    queues: str = "",
) -> None:
    """Serve the agents of APP as a Celery worker."""
    from roundsman_worker.app import run_worker

    settings = Settings.load()
    agents = load_agents(app)
    names = [name.strip() for name in queues.split(",") if name.strip()]
    with using_store(settings):
        raise typer.Exit(run_worker(agents, settings, concurrency=concurrency, queues=names))


def dispatcher(host: str = "127.0.0.1", port: int = 8484) -> None:
    """Admit runs, fire timers, recover lost work and serve /metrics."""
    from roundsman_dispatcher.service import run_dispatcher

    settings = Settings.load()
    with using_store(settings):
        run_dispatcher(settings, host=host, port=port)
