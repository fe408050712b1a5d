"""The Celery app, and the worker process around it."""

import gc
import os
import resource
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from celery import Celery, signals
from celery.worker import state
from kombu import Exchange

from roundsman.agent import Agent
from roundsman.broker import Broker
from roundsman.listening import LOOPBACK, listen
from roundsman.logs import configure_logs, get_logger
from roundsman.queue import TASK_NAME, broker_queue, broker_url
from roundsman.settings import DEFAULT_CONCURRENCY, Settings
from roundsman_worker.consumer import PromptConsumer
from roundsman_worker.health import serve_health
from roundsman_worker.pool import AsyncioPool
from roundsman_worker.roster import Roster
from roundsman_worker.round import play_round
from roundsman_worker.service import Service

AMQP_HEARTBEAT_S = 10
GC_ALLOCATIONS = 100_000
MAX_OPEN_FILES = 65_536

logger = get_logger(__name__)


def run_worker(
    agents: Sequence[Agent],
    settings: Settings,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    queues: Sequence[str] = (),
    health_host: str = LOOPBACK,
    health_port: int | None = None,
) -> int:
    """Serve the agents until SIGTERM or SIGINT, then drain. Return the exit code."""
    roster = Roster(agents, settings, queues)
    configure_logs(roster.scrubber, settings.log_level)
    service = Service(settings, roster, concurrency)
    app = _celery_app(settings, service, roster.queues)

    def on_signal(number: int, _frame: object) -> None:
        if number == signal.SIGINT and service.place.draining:
            os._exit(128 + number)  # a second Ctrl-C
        service.begin_drain()
        state.should_stop = 0  # Celery's warm shutdown, with this exit code

    _make_room()
    with service.running():
        if health_port is not None:
            listener = listen(health_host, health_port)
            serve_health(listener, service.ailment)
            logger.info("health probe ready", port=listener.getsockname()[1])
        signal.signal(signal.SIGTERM, on_signal)
        signal.signal(signal.SIGINT, on_signal)
        worker = app.WorkController(
            pool_cls=AsyncioPool,
            consumer_cls=PromptConsumer,
            ready_callback=lambda consumer: signals.worker_ready.send(sender=consumer),
            concurrency=concurrency,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        gc.freeze()  # what is loaded by now lives for ever, so collections need not walk it
        worker.start()
    return int(worker.exitcode or 0)


def _make_room() -> None:
    """Each round in flight may have a socket, and holds many objects that are no garbage."""
    gc.set_threshold(GC_ALLOCATIONS)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        most = MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, MAX_OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))


def _celery_app(settings: Settings, service: Service, queues: Sequence[str]) -> Any:
    broker = Broker.at(broker_url(settings))
    # Not the current app, which is the user's own if their tools send tasks.
    app = Celery("roundsman", set_as_current=False, fixups=[])
    app.service = service
    app.conf.update(
        # These two outrank CELERY_BROKER_URL, which may be set for the user's own app.
        broker_read_url=broker.url,
        broker_write_url=broker.url,
        broker_use_ssl=broker.tls or False,
        broker_transport_options=broker.options,
        broker_heartbeat=AMQP_HEARTBEAT_S,
        # Such as RabbitMQ's consumer time-out, or a Redis primary that has become a replica.
        broker_channel_error_retry=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
        # On Redis, declaring would write keys outside the fleet's prefix.
        task_queues=[broker_queue(settings, name, no_declare=broker.is_redis) for name in queues],
        task_acks_late=True,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
    )
    app.amqp.default_exchange = Exchange("")  # messages go straight to their queue

    async def round(run_id: str, version: int) -> None:
        await play_round(service.place, run_id, version)

    strategy = "roundsman_worker.pool:strategy"
    app.task(name=TASK_NAME, shared=False, typing=False, Strategy=strategy)(round)
    return app
