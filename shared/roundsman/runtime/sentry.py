"""Reports what users' code raises to the application's Sentry, and masks all that is sent there.

Roundsman never imports or starts Sentry's SDK. Unless the application has, this does nothing.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from roundsman.runtime.log_records import MaskedError, current_mask, masked

Event = dict[str, Any]

_HOOKS = ("", "_transaction", "_span", "_log", "_metric")
# A short secret could match these by chance, and Sentry would refuse them once masked.
_PROTOCOL_FIELDS = {"event_id", "trace_id", "span_id", "parent_span_id"}
_PROTOCOL_FIELDS |= {"timestamp", "start_timestamp", "end_timestamp", "time_unix_nano"}
_OWN_PACKAGES = ("roundsman", "roundsman_worker", "roundsman_kit")
_FAILURE_LOGGER = "roundsman_worker.tools.failures"


@dataclass
class _RoundErrors:
    """The exceptions of one round, by their ids."""

    scopes: dict[int, tuple[BaseException, Any, Any]] = field(default_factory=dict)
    """The isolation scope and the current scope in which each was raised."""
    sent: dict[int, BaseException] = field(default_factory=dict)


_errors: ContextVar[_RoundErrors | None] = ContextVar("errors", default=None)


def _sdk() -> Any:
    """The SDK's module, if the application has started it."""
    sdk: Any = sys.modules.get("sentry_sdk")
    return sdk if hasattr(sdk, "get_client") and sdk.get_client().is_active() else None


def guard() -> None:
    """Mask what Sentry sends, after the application's own `before_send` hooks have run."""
    if sdk := _sdk():
        options = sdk.get_client().options
        for name in (f"before_send{kind}" for kind in _HOOKS):
            if name in options and not isinstance(options[name], _Guard):
                experimental = options.get("_experiments", {}).get(name)  # in version 2
                options[name] = _Guard(options[name] or experimental)


@contextmanager
def round_scope(run_id: str) -> Iterator[None]:
    """Give a round tags and breadcrumbs of its own."""
    if not (sdk := _sdk()):
        yield
        return
    guard()  # a lifespan or a test may have started the SDK since the last round
    token = _errors.set(_RoundErrors())
    try:
        with sdk.isolation_scope() as scope:
            scope.clear_breadcrumbs()
            scope.set_new_propagation_context()
            scope.set_tag("run_id", run_id)
            scope.add_event_processor(_masked_event)  # before long texts are cut, in mid-secret
            yield
    finally:
        _errors.reset(token)


def tag(**tags: str) -> None:
    """Tag the events of this round."""
    if sdk := _sdk():
        sdk.get_isolation_scope().set_tags(tags)


def keep_scope(error: BaseException) -> None:
    """Keep the scope in which an exception was raised, for `report` to use after it has closed."""
    if (errors := _errors.get()) and (sdk := _sdk()):
        errors.scopes[id(error)] = error, sdk.get_isolation_scope(), sdk.get_current_scope()


def report(error: BaseException, **tags: str) -> None:
    """Send an exception of users' code, unless that code has sent it itself."""
    errors = _errors.get()
    if not (errors and (sdk := _sdk())) or id(error) in errors.sent:
        return
    with ExitStack() as stack:
        if kept := errors.scopes.pop(id(error), None):
            stack.enter_context(sdk.scope.use_isolation_scope(kept[1]))
            stack.enter_context(sdk.scope.use_scope(kept[2]))
        sdk.capture_exception(error, tags=tags)


@dataclass(frozen=True)
class _Guard:
    """A `before_send` hook, around the application's."""

    before_send: Callable[[Event, Event], Event | None] | None

    def __call__(self, event: Event, hint: Event) -> Event | None:
        if _is_noise(event):
            return None
        _note_sent(hint)
        _drop_own_variables(event)
        kept = self.before_send(event, hint) if self.before_send else event
        return None if kept is None else _masked_event(kept, hint)


def _masked_event(event: Event, _hint: Event) -> Event:
    mask = current_mask()
    safe = {k: v if k in _PROTOCOL_FIELDS else masked(v, mask) for k, v in event.items()}
    if trace := event.get("contexts", {}).get("trace"):
        safe["contexts"]["trace"].update({k: trace[k] for k in trace.keys() & _PROTOCOL_FIELDS})
    return safe


def _note_sent(hint: Event) -> None:
    _, error, traceback = hint.get("exc_info") or (None, None, None)
    if isinstance(error, MaskedError):  # the application's hook expects the real one
        error = error.original
        hint["exc_info"] = type(error), error, traceback
    if error is not None and (errors := _errors.get()):
        errors.sent[id(error)] = error


def _is_noise(event: Event) -> bool:
    """Whether it is the log line of a reported failure, or how one of the worker's tasks ended."""
    for exception in event.get("exception", {}).get("values", ()):
        if (exception.get("mechanism") or {}).get("type") == "asyncio":
            packages = (_package(frame) for frame in _frames(exception))
            return next((each for each in packages if each != "sentry_sdk"), "") in _OWN_PACKAGES
    return event.get("logger") == _FAILURE_LOGGER


def _drop_own_variables(event: Event) -> None:
    """The variables of the worker's frames hold jobs, of this run or of others.

    So do those of the libraries that it calls. Only frames from a call of users' code on keep them.
    """
    for part in ("exception", "threads"):
        for trace in event.get(part, {}).get("values", ()):
            is_workers = False
            for frame in _frames(trace):
                if _package(frame) in _OWN_PACKAGES:
                    is_workers = True
                elif not _is_library(frame):
                    is_workers = False
                if is_workers:
                    frame.pop("vars", None)


def _frames(trace: Event) -> list[Event]:
    return (trace.get("stacktrace") or {}).get("frames") or []


def _package(frame: Event) -> str:
    return str(frame.get("module")).partition(".")[0]


def _is_library(frame: Event) -> bool:
    is_installed = "-packages/" in str(frame.get("abs_path")) and not frame.get("in_app")
    return is_installed or _package(frame) in sys.stdlib_module_names
