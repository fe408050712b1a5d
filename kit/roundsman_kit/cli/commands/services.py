"""The commands that serve until they are stopped: `up`, `worker` and `dispatcher`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import typer

from roundsman import Rejected
from roundsman.runtime.listening import DEFAULT_PORT, LOOPBACK
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.apps import load_agents
from roundsman_kit.cli.options import App, load_settings
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import err
from roundsman_kit.embedded.fleet import EmbeddedFleet, FleetConfig
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.store import using_store

UP_TOKEN, LINK_TTL_S = "roundsman-up", 3600

Host = Annotated[str, typer.Option(help="Where the dispatcher listens.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
Concurrency = Annotated[int, typer.Option(min=1, help="How many rounds may run at once.")]
Threads = Annotated[
    int | None,
    typer.Option(min=1, help="How many sync tool calls may run at once. By default, two a round."),
]
Queues = Annotated[str, typer.Option(help="Comma-separated, or '*'. By default, its agents'.")]


def up(
    app: App,
    host: Host = LOOPBACK,
    port: Port = DEFAULT_PORT,
    concurrency: Concurrency = FleetConfig.concurrency,
    threads: Threads = None,
) -> None:
    """Run a whole fleet, with its console, in one terminal."""
    config = FleetConfig(
        app, lasting=True, host=host, port=port, concurrency=concurrency, threads=threads
    )
    fleet = EmbeddedFleet(config, load_settings(), err.line)
    with fleet.running():
        try:
            err.line((f"Serving {fleet.agents}.", "bold"), " Ctrl-C stops the fleet.")
            err.line("Console: ", (_sign_in_link(host, fleet.port), "cyan"))
            fleet.supervise(asyncio.Event().wait())
        except KeyboardInterrupt:
            err.line("Stopping once the calls in flight are done. Ctrl-C again stops at once.")


def _sign_in_link(host: str, port: int) -> str:
    """A one-time link to the console. The admin token behind it is never shown."""
    with open_session() as session:
        tokens = session.store.tokens
        with suppress(Rejected):  # an earlier `up` made it
            run_blocking(tokens.create(UP_TOKEN, "admin"))
        token = next(token for token in run_blocking(tokens.all()) if token.name == UP_TOKEN)
        code = run_blocking(tokens.issue_pass(token, "link", LINK_TTL_S))
    host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/console/sign-in?code={code}"


def worker(
    app: App,
    concurrency: Concurrency = FleetConfig.concurrency,
    threads: Threads = None,
    queues: Queues = "",
    health_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve a health probe on this port.")
    ] = None,
    health_host: Annotated[str, typer.Option(help="Where the probe listens.")] = LOOPBACK,
    events: Annotated[
        bool, typer.Option("--events", help="Show up in Flower, and answer `celery inspect`.")
    ] = False,
) -> None:
    """Serve the agents of APP as a Celery worker."""
    from roundsman_worker.process.lifetime import restart_in_place

    restart = restart_in_place()  # before the app can change the folder or the environment
    settings = load_settings()
    agents = load_agents(app)
    names = [name.strip() for name in queues.split(",") if name.strip()]
    with _serving_store(settings):
        from roundsman_worker.celery.app import run_worker

        code = run_worker(
            agents,
            settings,
            concurrency=concurrency,
            threads=threads,
            queues=names,
            health_host=health_host,
            health_port=health_port,
            events=events,
            restart=restart,
        )
    raise typer.Exit(code)


def dispatcher(host: Host = LOOPBACK, port: Port = DEFAULT_PORT) -> None:
    """Admit and recover runs; serve the API, console and metrics."""
    settings = load_settings()
    with _serving_store(settings):
        from roundsman_dispatcher.service import run_dispatcher

        run_dispatcher(settings, host=host, port=port)


@contextmanager
def _serving_store(settings: Settings) -> Iterator[None]:
    """Open the store, and say if it is the embedded one: in production that is a mistake."""
    with using_store(settings):
        if not settings.redis_url:
            where = Home(settings).path
            err.line(f"ROUNDSMAN_REDIS_URL is not set, so this serves the private store in {where}")
        yield
