"""OpenTelemetry spans, after the GenAI conventions. They carry no prompt, argument or result.

Without an OpenTelemetry SDK in the process, all of this does nothing.
"""

from contextlib import AbstractContextManager, nullcontext

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_TRACER = trace.get_tracer("roundsman")
NO_SPAN = nullcontext(trace.INVALID_SPAN)
_W3C = TraceContextTextMapPropagator()


def traceparent() -> str | None:
    """The current span as a W3C header, for another process to continue."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier.get("traceparent")


def is_tracing() -> bool:
    """Whether there is a span for others to join."""
    return trace.get_current_span() is not trace.INVALID_SPAN


def span(
    operation: str,
    subject: str,
    attributes: dict[str, str | int],
    *,
    parent: str | None = None,
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> AbstractContextManager[trace.Span]:
    if not parent and isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return NO_SPAN
    return _TRACER.start_as_current_span(
        f"{operation} {subject}",
        context=_W3C.extract({"traceparent": parent}) if parent else None,
        kind=kind,
        attributes={"gen_ai.operation.name": operation, **attributes},
        # An exception's message may hold content, or a secret.
        record_exception=False,
        set_status_on_exception=False,
    )


def mark_failed(current: trace.Span, error_type: str) -> None:
    current.set_attribute("error.type", error_type)
    current.set_status(trace.StatusCode.ERROR)
