"""The Celery app, and the worker process around it."""

import warnings
from collections.abc import Sequence
from typing import Any

from celery import Celery, signals
from celery.exceptions import SecurityWarning

from roundsman.agent import Agent
from roundsman.logs import configure_logs
from roundsman.queue import TASK_NAME, TRANSPORT_OPTIONS, broker_queue, broker_url
from roundsman.settings import Settings
from roundsman_worker.pool import AsyncioPool
from roundsman_worker.roster import Served
from roundsman_worker.round import play_round
from roundsman_worker.service import Service

DEFAULT_CONCURRENCY = 256


def run_worker(
    agents: Sequence[Agent],
    settings: Settings,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    queues: Sequence[str] = (),
) -> int:
    """Serve the agents until SIGTERM or SIGINT, then drain. Return the exit code."""
    roster = [Served(agent) for agent in agents]
    scrubber = settings.scrubber.knowing(secret for served in roster for secret in served.secrets)
    configure_logs(scrubber, settings.log_level)
    queues = sorted(set(queues or (agent.queue for agent in agents)))
    service = Service(settings, roster, scrubber, queues, concurrency)

    signals.setup_logging.connect(_keep_our_logging)
    warnings.simplefilter("ignore", SecurityWarning)  # about pickle as root; we accept only JSON
    with service.running():
        worker = _celery_app(settings, service).Worker(
            pool_cls=AsyncioPool,
            concurrency=concurrency,
            queues=[broker_queue(settings, queue) for queue in queues],
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            redirect_stdouts=False,
            quiet=True,
        )
        worker.start()
    return int(worker.exitcode or 0)


def _celery_app(settings: Settings, service: Service) -> Any:
    # Not the current app, which is the user's own if their tools send tasks.
    app = Celery("roundsman", set_as_current=False, fixups=[])
    app.service = service
    app.conf.update(
        # These two outrank CELERY_BROKER_URL, which may be set for the user's own app.
        broker_read_url=broker_url(settings),
        broker_write_url=broker_url(settings),
        broker_transport_options=TRANSPORT_OPTIONS,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        accept_content=["json"],
        task_acks_late=True,
        task_ignore_result=True,
        worker_prefetch_multiplier=1,
        worker_enable_prefetch_count_reduction=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_remote_control=False,
        worker_disable_rate_limits=True,
    )

    async def round(run_id: str, version: int) -> None:
        await play_round(service.place, run_id, version)

    app.task(name=TASK_NAME, shared=False, typing=False)(round)
    return app


def _keep_our_logging(**_: object) -> None:
    """Celery sets up no logging of its own while this signal has a receiver."""
