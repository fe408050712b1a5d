"""The dispatcher process: its HTTP server, scheduler, timekeeper, outbox relay and archiver."""

import asyncio
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress

import uvicorn

from roundsman.runtime.listening import DEFAULT_PORT, LOOPBACK, listen
from roundsman.runtime.logs import configure_logs, get_logger
from roundsman.runtime.messages import Sender
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman_dispatcher.api.app import build_app
from roundsman_dispatcher.archiver import Archiver
from roundsman_dispatcher.console.app import mount_console
from roundsman_dispatcher.delivery.relay import OutboxRelay
from roundsman_dispatcher.scheduler.cron import Timekeeper
from roundsman_dispatcher.scheduler.loop import Scheduler
from roundsman_dispatcher.scheduler.tick import DispatcherContext
from roundsman_dispatcher.sign_on.provider import Provider

logger = get_logger(__name__)


def run_dispatcher(
    settings: Settings,
    *,
    host: str = LOOPBACK,
    port: int = DEFAULT_PORT,
    on_listening: Callable[[int], None] | None = None,
    fires_schedules: bool = True,
) -> None:
    """Serve until SIGTERM or SIGINT. Port 0 takes any free port, which the log names."""
    configure_logs(settings.scrubber, settings.log_level)
    logging.getLogger("uvicorn.error").addFilter(_is_not_a_cut_stream)
    provider = Provider.of(settings)
    with listen(host, port) as listener:
        if on_listening:
            on_listening(listener.getsockname()[1])
        asyncio.run(_serve(settings, listener, provider, fires_schedules))


def _is_not_a_cut_stream(record: logging.LogRecord) -> bool:
    """Stopping cancels the open streams, whose callers reconnect. uvicorn logs each as a crash."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


async def _serve(
    settings: Settings, listener: socket.socket, provider: Provider | None, fires_schedules: bool
) -> None:
    store = Store.open(settings)
    try:
        await store.server.check()
        with closing(Sender(settings)) as sender:
            scheduler = Scheduler(
                DispatcherContext(store, sender.send, round(settings.agent_grace_s * 1000))
            )
            app = build_app(store, scheduler, settings.cors_origins)
            mount_console(app, store, provider)
            config = uvicorn.Config(
                app, log_config=None, access_log=False, timeout_graceful_shutdown=2
            )
            services = (scheduler, OutboxRelay(store, settings), Archiver.of(store, settings))
            firing = [Timekeeper(store).run_forever()] if fires_schedules else []
            tasks = asyncio.gather(*(each.run_forever() for each in services), *firing)
            logger.info("dispatcher ready", port=listener.getsockname()[1])
            # uvicorn raises the signal again once it has stopped, which must not kill the process.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            await uvicorn.Server(config).serve([listener])
            tasks.cancel()
            with suppress(asyncio.CancelledError):
                await tasks
            await scheduler.resign()
    finally:
        await store.close()
