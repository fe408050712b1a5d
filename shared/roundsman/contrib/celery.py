"""Makes a tool of a task of the application's own Celery.

The task is sent through its own app, and its result is read from that app's result backend. So
the app's workers need no set-up, and may be on any broker.
"""

from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from typing import Any, Unpack
from uuid import UUID

from kombu import serialization
from kombu.exceptions import EncodeError, OperationalError
from pydantic_core import to_jsonable_python

from roundsman.authoring.signature import Signature
from roundsman.authoring.tasks import RUN_IN_PROCESS, TaskEnded, TaskTool
from roundsman.authoring.tools import Options, Tool, ToolContext, ToolError, TransientError, tool
from roundsman.authoring.waits import MAX_WAIT_S, TaskSent
from roundsman.core.errors import SetupError
from roundsman.core.log.states import Effect

DEFAULT_TIMEOUT_S = 3600
"""It covers the task's time in its queue, and Celery's retries, which are 3 minutes apart."""
CONNECT_RETRIES = {"max_retries": 2, "interval_start": 0.2, "interval_step": 0.6}

_CONTEXT = "<context>"  # no parameter of a task can have this name
_USELESS_BACKENDS = {
    "disabled:": "its Celery app has no result backend",
    "rpc:": "the rpc result backend gives a result only to the process that sent the task",
    "memory:": "a result backend in memory is not shared between processes",
}


def celery_tool(
    task: Any,
    effect: Effect | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[Options],
) -> Tool[..., Any]:
    """Declare a tool that sends a task, and waits for its result with no slot.

    Its schema comes from the task's function. The options are those of `@tool`, but `timeout_s`
    is an hour by default, and a task that may have had an effect is sent again only on request.
    """
    if not (hasattr(task, "apply_async") and hasattr(task, "run")):
        raise SetupError(f"celery_tool takes a Celery task, not a {type(task).__name__}.")
    options.setdefault("timeout_s", DEFAULT_TIMEOUT_S)
    if effect == "idempotent":
        options.setdefault("retries", 0)
    plain = tool(effect, name=name or task.name.rpartition(".")[2], **options)(task.run)
    if problem := _problem_with(plain):
        raise SetupError(f"Tool {plain.name}: {problem}.")
    plain.signature.description = description or plain.signature.description
    return _CeleryTool(task, plain)


def _problem_with(plain: Tool[..., Any]) -> str | None:
    signature: Signature = plain.signature
    if signature.context_parameter:
        return "a task cannot take a ToolContext, but self.request.headers has the run's id"
    if signature.has_secrets:
        return "a task cannot take a secret, since the broker would keep it in the clear"
    if plain.rules.timeout_s > MAX_WAIT_S:
        return f"timeout_s must be at most {MAX_WAIT_S}, which is 366 days"
    return None


class _CeleryTool(TaskTool):
    def __init__(self, task: Any, plain: Tool[..., Any]) -> None:
        def send(**arguments: Any) -> Any:
            return self._call(arguments.pop(_CONTEXT), arguments)

        send.__wrapped__ = task.run  # type: ignore[attr-defined]  # the tool's version is its code's
        plain.signature.context_parameter = _CONTEXT
        super().__init__(send, plain.rules, plain.signature)
        self._declared = self._task = task

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._declared(*args, **kwargs)

    def load(self) -> None:
        # A shared task stands for that of the current app, and a tool's thread has none.
        self._task = self._declared.app.tasks[self._declared.name]
        if not self._task.app.conf.task_always_eager and (problem := self._result_problem()):
            raise SetupError(f"Tool {self.name} needs the result of {self._task.name}: {problem}.")

    @property
    def runs_in_process(self) -> bool:
        return RUN_IN_PROCESS.get() or bool(self._task.app.conf.task_always_eager)

    def outcome(self, task_id: str) -> TaskEnded | None:
        meta = self._task.backend.get_task_meta(task_id, cache=False)
        return _ended(meta["status"], meta.get("result"))

    def revoke(self, task_id: str) -> None:
        with self._task.app.connection_for_write() as connection:
            connection.ensure_connection(**CONNECT_RETRIES)
            self._task.app.control.revoke(task_id, connection=connection)

    def _result_problem(self) -> str | None:
        try:
            address = self._task.backend.as_uri()
        except Exception as error:  # its message may hold the backend's password
            return f"opening its result backend raised {type(error).__name__}"
        for scheme, why in _USELESS_BACKENDS.items():
            if address.startswith(scheme):
                return f"{why}. Set result_backend, to a Redis or a database"
        return (
            "it ignores its result. Set ignore_result=False" if self._task.ignore_result else None
        )

    def _call(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        task, wait, sendable = self._task, self.sent(ctx), _sendable(arguments)
        try:
            received = _as_received(sendable, task.serializer)
        except EncodeError:
            raise ToolError(f"The arguments cannot be sent as {task.serializer}.") from None
        headers = {
            "roundsman_run_id": ctx.run_id,
            "roundsman_tenant": ctx.tenant,
            "roundsman_idempotency_key": ctx.idempotency_key,
        }
        if self.runs_in_process:
            return self._run_here(received, task_id=wait.task_id, headers=headers)
        self._send(sendable, wait, headers)
        return wait

    def _run_here(self, arguments: dict[str, Any], **options: Any) -> Any:
        result = self._task.apply(kwargs=arguments, throw=False, **options)
        if (ended := _ended(result.state, result.result)) is None:
            raise RuntimeError(f"The task left no result: its state is {result.state}.")
        if ended.error:
            raise ended.error
        return _as_received(ended.value, self._task.app.conf.result_serializer)

    def _send(self, arguments: dict[str, Any], wait: TaskSent, headers: dict[str, str]) -> None:
        task = self._task
        own_limit_s = task.expires if isinstance(task.expires, int | float) else wait.timeout_s
        # On a connection that has just been opened, a failure is either clean or rare.
        with task.app.connection_for_write() as connection:
            try:
                connection.ensure_connection(**CONNECT_RETRIES)
                self.outcome(wait.task_id)
            except Exception as error:
                why = f"Celery's broker or result backend is unavailable ({type(error).__name__})."
                raise TransientError(why) from None
            # If the connection breaks the task may have been sent, and only its result can tell.
            with suppress(OperationalError, *connection.connection_errors):
                task.apply_async(
                    kwargs=arguments,
                    task_id=wait.task_id,
                    headers=headers,
                    expires=min(own_limit_s, wait.timeout_s),  # it must not begin unwatched
                    connection=connection,
                    retry=False,  # kombu could send it twice
                )


def _ended(state: str, result: Any) -> TaskEnded | None:
    if state == "SUCCESS":
        return TaskEnded(result)
    if state in ("FAILURE", "REVOKED"):
        error = result if isinstance(result, BaseException) else RuntimeError(state)
        # Celery marks a task as revoked even while it is running, and lets it run on.
        return TaskEnded(error=error, may_run_on=state == "REVOKED")
    return None


def _sendable(value: Any) -> Any:
    """A validated argument as JSON, but for the types that Celery's JSON restores itself."""
    match value:
        case date() | time() | Decimal() | UUID() | bytes():
            return value
        case dict():
            return {to_jsonable_python(key): _sendable(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [_sendable(item) for item in value]
    return to_jsonable_python(value)


def _as_received(value: Any, serializer: str) -> Any:
    content_type, encoding, data = serialization.dumps(value, serializer)
    return serialization.loads(data, content_type, encoding, accept=[content_type])
