"""The Celery app, and the worker process around it."""

import gc
import os
import signal
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from celery import Celery, signals
from celery.worker import state
from kombu import Exchange

from roundsman.authoring.agent import Agent
from roundsman.runtime.broker import Broker
from roundsman.runtime.listening import LOOPBACK, listen
from roundsman.runtime.logs import configure_logs, get_logger
from roundsman.runtime.messages import TASK_NAME, broker_queue, broker_url
from roundsman.runtime.settings import DEFAULT_CONCURRENCY, Settings
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.celery.consumer import RoundConsumer
from roundsman_worker.celery.monitoring import Monitoring
from roundsman_worker.celery.pool import AsyncioPool
from roundsman_worker.process.lifetime import Lifetime, restart_in_place
from roundsman_worker.process.open_files import reserve_open_files
from roundsman_worker.process.service import Service, serve_health
from roundsman_worker.round.loop import run_round
from roundsman_worker.tools.threads import default_threads

AMQP_HEARTBEAT_S = 10
GC_ALLOCATIONS = 100_000
STRATEGY = "roundsman_worker.celery.pool:strategy"

logger = get_logger(__name__)


def run_worker(
    agents: Sequence[Agent],
    settings: Settings,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    threads: int | None = None,
    queues: Sequence[str] = (),
    health_host: str = LOOPBACK,
    health_port: int | None = None,
    events: bool = False,
    restart: Callable[[], object] | None = None,
) -> int:
    """Serve the agents until SIGTERM or SIGINT, then drain. Return the exit code.

    The process then has a few seconds left to exit in. A worker that has become unhealthy drains
    too, and calls `restart`, which by default runs the process's command again.
    """
    registry = AgentRegistry(agents, settings, queues)
    configure_logs(registry.scrubber, settings.log_level)
    slots, lifetime = reserve_open_files(concurrency), Lifetime(restart or restart_in_place())
    service = Service(
        settings,
        registry,
        lifetime,
        slots=slots,
        threads=threads or default_threads(slots),
        stop_consuming=_stop_consuming,
    )
    broker = Broker.at(broker_url(settings))
    app = _celery_app(settings, broker, service, [*registry.queues, service.own_queue])
    monitoring = Monitoring(app, broker, slots, service.health_problem) if events else None

    async def round(run_id: str, version: int) -> None:
        await run_round(service.worker, run_id, version)

    declare = app.task(name=TASK_NAME, shared=False, typing=False, Strategy=STRATEGY)
    declare(monitoring.reporting(round) if monitoring else round)

    def on_signal(number: int, _frame: object) -> None:
        if number == signal.SIGINT and lifetime.stop_requested:
            os._exit(128 + number)  # a second Ctrl-C
        lifetime.stop_requested = True
        service.begin_drain()

    gc.set_threshold(GC_ALLOCATIONS)  # each round in flight holds many objects that are not garbage
    with service.running(), monitoring.running() if monitoring else nullcontext():
        if health_port is not None:
            listener = listen(health_host, health_port)
            serve_health(listener, service.health_problem)
            logger.info("health probe ready", port=listener.getsockname()[1])
        signal.signal(signal.SIGTERM, on_signal)
        signal.signal(signal.SIGINT, on_signal)
        worker = app.WorkController(
            pool_cls=AsyncioPool,
            consumer_cls=RoundConsumer,
            ready_callback=lambda consumer: signals.worker_ready.send(sender=consumer),
            concurrency=slots,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        )
        gc.freeze()  # what is loaded by now lives for ever, so collections need not walk it
        worker.start()
    if lifetime.will_restart:
        lifetime.end(0)
    return int(worker.exitcode or 0)


def _stop_consuming() -> None:
    state.should_stop = 0  # Celery's warm shutdown, with this exit code


def _celery_app(settings: Settings, broker: Broker, service: Service, queues: Sequence[str]) -> Any:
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
    return app
