"""Shows a worker to Celery's tools, such as Flower: it sends events, and answers `inspect`.

Celery's own remote control is left off. A broadcast that is meant for the application's workers
reaches this one too, and must not stop it or change what it consumes. This has a thread and a
connection of its own, so no round ever waits for it.
"""

import os
import platform
import socket
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version as installed_version
from typing import Any

from kombu import Consumer

from roundsman.core.errors import SetupError
from roundsman.runtime.broker import Broker
from roundsman.runtime.logs import get_logger
from roundsman.runtime.messages import TASK_NAME

Round = Callable[[str, int], Awaitable[None]]

HEARTBEAT_S = 2
SEND_EVERY_S = 0.25
RECONNECT_S = 1
EVENTS_PER_MESSAGE = 500
MAX_UNSENT_EVENTS = 30_000
"""While the broker is away, older ones are dropped."""
REFUSAL = {"error": "A Roundsman worker takes no orders from Celery. Use the roundsman command."}

logger = get_logger(__name__)


class Monitoring:
    """One worker, as a node of the Celery cluster on its broker."""

    def __init__(
        self, app: Any, broker: Broker, slots: int, health_problem: Callable[[], str | None]
    ) -> None:
        if "cluster" in broker.options:
            raise SetupError(
                "--events needs a broker that Celery's tools can use, and a Redis Cluster is not "
                "one: set ROUNDSMAN_BROKER_URL."
            )
        self._app, self._broker, self._slots = app, broker, slots
        self._health_problem = health_problem
        self.name = f"roundsman.{os.getpid()}@{socket.gethostname()}"
        self._software = {
            "sw_ident": "roundsman",
            "sw_ver": installed_version("roundsman"),
            "sw_sys": platform.system(),
        }
        self._unsent: deque[tuple[str, dict[str, Any]]] = deque(maxlen=MAX_UNSENT_EVENTS)
        self._active: dict[str, dict[str, Any]] = {}
        self._rounds, self._started_at = 0, time.monotonic()
        self._stopped = threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="roundsman-events", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped.set()
            thread.join(timeout=1)

    def reporting(self, round: Round) -> Round:
        """Show each round as a task. Only its arguments are told: a run's id and version."""

        async def reported(run_id: str, version: int) -> None:
            id, args, began_at = str(uuid.uuid4()), [run_id, version], time.time()
            self._rounds += 1
            self._active[id] = {"id": id, "name": TASK_NAME, "args": args, "time_start": began_at}
            self._note("task-received", id, name=TASK_NAME, args=repr(args), kwargs="{}", retries=0)
            self._note("task-started", id)
            try:
                await round(run_id, version)
            except Exception as error:
                self._note("task-failed", id, exception=type(error).__name__)
                raise
            else:
                self._note("task-succeeded", id, result="None", runtime=time.time() - began_at)
            finally:
                del self._active[id]

        return reported

    def _note(self, kind: str, id: str, **fields: Any) -> None:
        self._unsent.append((kind, {"uuid": id, "timestamp": time.time(), **fields}))

    def _run(self) -> None:
        is_logged = False
        while not self._stopped.is_set():
            connection = self._broker.connection()
            try:
                self._listen(connection.default_channel)
                is_logged = False
                self._serve(connection)
            except Exception as error:
                if not is_logged:
                    logger.warning("cannot send events", error=str(error))
                is_logged = True
                self._stopped.wait(RECONNECT_S)
            finally:
                with suppress(Exception):
                    connection.collect()

    def _listen(self, channel: Any) -> None:
        mailbox = self._app.control.mailbox
        node = mailbox.Node(self.name, channel=channel, handlers=self._handlers())

        def on_command(body: Any, message: Any) -> None:
            with suppress(TypeError, LookupError, AttributeError):  # it is not a command
                node.handle_message(body, message)

        queue = mailbox.get_queue(self.name)
        if self._broker.is_redis:
            # A broadcast is a PUBLISH, so subscribing is enough. Declaring would write to the
            # application's table of bindings.
            queue.no_declare = True
            channel._fanout_queues[queue.name] = (queue.exchange.name, "")
        options = {"accept": ["json"], "no_ack": True, "on_decode_error": lambda *_: None}
        Consumer(channel, [queue], callbacks=[on_command], **options).consume()

    def _serve(self, connection: Any) -> None:
        events = self._app.events.Dispatcher(
            connection,
            hostname=self.name,
            buffer_while_offline=False,
            buffer_group={"task"},
            buffer_limit=EVENTS_PER_MESSAGE,
        )
        events.send("worker-online", **self._vitals())
        beat_at = time.monotonic()
        while not self._stopped.is_set():
            with suppress(TimeoutError):
                connection.drain_events(timeout=SEND_EVERY_S)
            self._send_unsent(events)
            if time.monotonic() >= beat_at:
                events.send("worker-heartbeat", **self._vitals())
                beat_at = time.monotonic() + HEARTBEAT_S
        self._send_unsent(events)
        events.send("worker-offline", **self._vitals())

    def _send_unsent(self, events: Any) -> None:
        for _ in range(len(self._unsent)):
            kind, fields = self._unsent.popleft()
            events.send(kind, **fields)
        events.flush()

    def _vitals(self) -> dict[str, Any]:
        counts = {"active": len(self._active), "processed": self._rounds}
        return {"freq": HEARTBEAT_S, "loadavg": os.getloadavg(), **counts, **self._software}

    def _handlers(self) -> dict[str, Callable[..., Any]]:
        replies: dict[str, Callable[[], Any]] = {
            "ping": lambda: {"error": why} if (why := self._health_problem()) else {"ok": "pong"},
            "stats": self._stats,
            "active": lambda: list(self._active.copy().values()),
            "active_queues": lambda: [each.as_dict(True) for each in self._app.conf.task_queues],
            "registered": lambda: [TASK_NAME],
            **dict.fromkeys(("scheduled", "reserved", "revoked"), list),
            **dict.fromkeys(("conf", "query_task"), dict),  # the settings hold passwords
            "enable_events": lambda: {"ok": "task events already enabled"},
            "hello": lambda: None,  # a worker that starts asks what the others have revoked
        }
        handlers = {name: _handler(reply) for name, reply in replies.items()}
        return defaultdict(lambda: _handler(lambda: REFUSAL), handlers)

    def _stats(self) -> dict[str, Any]:
        return {
            "total": {TASK_NAME: self._rounds},
            "pid": os.getpid(),
            "uptime": round(time.monotonic() - self._started_at),
            "pool": {"implementation": "asyncio", "max-concurrency": self._slots},
            "prefetch_count": self._slots,
            "broker": {},
            "rusage": {},
        }


def _handler(reply: Callable[[], Any]) -> Callable[..., Any]:
    return lambda _state, /, **_arguments: reply()
