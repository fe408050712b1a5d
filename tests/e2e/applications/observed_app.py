"""An application with its own logging, Sentry and OpenTelemetry, and tools that spill secrets."""

import asyncio
import logging
import os
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import django
import sentry_sdk
from django.conf import settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from pydantic import SecretStr
from sentry_sdk.integrations.asyncio import enable_asyncio_integration
from sentry_sdk.integrations.logging import LoggingIntegration

from roundsman import Agent, Model, Price, ToolContext, ToolError, tool

FOLDER = Path(os.environ["WORLD"])

settings.configure(
    LOGGING={
        "version": 1,
        "formatters": {"own": {"format": "%(levelname)s|%(name)s|%(run_id)s|%(message)s"}},
        "handlers": {
            "file": {
                "class": "logging.FileHandler",
                "filename": FOLDER / "app.log",
                "formatter": "own",
            }
        },
        "root": {"handlers": ["file"], "level": "DEBUG"},
        "loggers": {"shop.quiet": {"level": "ERROR"}},
    }
)
django.setup()


def before_send(event, hint):
    error = hint["exc_info"][1] if "exc_info" in hint else None
    event.setdefault("extra", {})["hook_saw"] = f"{type(error).__name__}: {error}"
    return event


sentry_sdk.init(
    os.environ["OWN_DSN"],
    before_send=before_send,
    traces_sample_rate=1,
    integrations=[LoggingIntegration(event_level=logging.WARNING)],
)

tracer = TracerProvider()
spans = ConsoleSpanExporter(out=(FOLDER / "spans.log").open("a"))
tracer.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(tracer)

logger = logging.getLogger("shop")
both_threads, both_tasks = threading.Barrier(2), asyncio.Barrier(2)


def spill(name, password):
    key = os.environ["MODEL_API_KEY"]
    logger.info("%s logs in with %s and %s", name, password, key)
    logging.getLogger("shop.quiet").warning("below its level")
    sentry_sdk.set_tag("customer", name)
    sentry_sdk.set_extra("form", {"fields": [password.encode()]})
    sentry_sdk.add_breadcrumb(message=f"crumb of {name}", data={"sent": password})
    with sentry_sdk.start_span(name=f"check {password}", attributes={"sent": key}):
        pass


def fail(password):
    try:
        raise KeyError(password)
    except KeyError as error:
        raise ConnectionError(f"refused {password}") from error


@tool(effect="read")
def log_in(name: str, password: SecretStr) -> None:
    """Fail in a thread, while another run does."""
    spill(name, password.get_secret_value())
    both_threads.wait(60)
    fail(password.get_secret_value())


@tool(effect="read")
async def log_in_async(name: str, password: SecretStr) -> None:
    """Fail on the event loop, while another run does."""
    spill(name, password.get_secret_value())
    await both_tasks.wait()
    fail(password.get_secret_value())


@tool(effect="read")
def log_and_raise(name: str, password: SecretStr) -> None:
    """Report its own exception, and raise it too."""
    try:
        fail(password.get_secret_value())
    except ConnectionError:
        logger.exception("could not log in")
        raise


@tool(effect="read")
def refuse(name: str, password: SecretStr) -> None:
    """Tell the model of an error, which is no fault."""
    raise ToolError("There is no such customer.")


@contextmanager
def in_scope(ctx: ToolContext):
    with sentry_sdk.isolation_scope() as scope:
        scope.set_tag("around", ctx.run_id)
        yield


@asynccontextmanager
async def lifespan():
    enable_asyncio_integration()
    yield


clerk = Agent(
    "clerk",
    model=Model(
        "openai-chat:own",
        base_url=os.environ["MODEL_URL"],
        api_key_env="MODEL_API_KEY",
        price=Price(input=1, output=1),
        context_window=100_000,
        max_output_tokens=1000,
    ),
    tools=[log_in, log_in_async, log_and_raise, refuse],
    lifespan=lifespan,
    around_tool=in_scope,
)
