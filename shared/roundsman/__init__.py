"""Roundsman runs LLM agent jobs on a Celery fleet, one durable round per task."""

from importlib import import_module
from typing import TYPE_CHECKING

from roundsman.authoring.agent import Agent, Allow, Deny, Progress, Review
from roundsman.authoring.harness import Ask, Harness, Loop, PlanFirst
from roundsman.authoring.schedules import Schedule
from roundsman.authoring.scripted import Call, Say, Scripted
from roundsman.authoring.tools import (
    Happened,
    NotHappened,
    Tool,
    ToolContext,
    ToolError,
    TransientError,
    Unknown,
    tool,
)
from roundsman.authoring.waits import Question, Sleep, WaitFor, ask_user, sleep
from roundsman.core.delays import Delay
from roundsman.core.errors import (
    ArchiveUnavailable,
    Rejected,
    RoundsmanError,
    SetupError,
    StoreUnavailable,
)
from roundsman.core.limits import Limits
from roundsman.core.model import Model, Price
from roundsman.core.sinks import CeleryTask, Exchange, Notify, Webhook
from roundsman.core.views.events import Event
from roundsman.core.views.packet import Packet
from roundsman.core.views.run_view import Action, RunView, Spend
from roundsman.core.views.timeline import Timeline
from roundsman.core.views.trace import TraceRow
from roundsman.core.views.trend import Trend
from roundsman.core.views.values import Value
from roundsman.core.views.waits import Wait
from roundsman.toolsets import MCP, Memory, Repository, Resources, Sandbox

if TYPE_CHECKING:
    from roundsman.client import (
        AsyncBatchHandle,
        AsyncClient,
        AsyncRunHandle,
        Attachment,
        BadJob,
        BatchHandle,
        BatchJob,
        BatchProgress,
        Client,
        EndingInfo,
        LogEntry,
        RequestAttempt,
        RunHandle,
        RunInfo,
        ScheduleInfo,
    )
else:

    def __getattr__(name: str) -> object:
        # The client is imported on first use, so that declaring an agent does not load the store.
        if name in __all__:
            return getattr(import_module("roundsman.client"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "MCP",
    "Action",
    "Agent",
    "Allow",
    "ArchiveUnavailable",
    "Ask",
    "AsyncBatchHandle",
    "AsyncClient",
    "AsyncRunHandle",
    "Attachment",
    "BadJob",
    "BatchHandle",
    "BatchJob",
    "BatchProgress",
    "Call",
    "CeleryTask",
    "Client",
    "Delay",
    "Deny",
    "EndingInfo",
    "Event",
    "Exchange",
    "Happened",
    "Harness",
    "Limits",
    "LogEntry",
    "Loop",
    "Memory",
    "Model",
    "NotHappened",
    "Notify",
    "Packet",
    "PlanFirst",
    "Price",
    "Progress",
    "Question",
    "Rejected",
    "Repository",
    "RequestAttempt",
    "Resources",
    "Review",
    "RoundsmanError",
    "RunHandle",
    "RunInfo",
    "RunView",
    "Sandbox",
    "Say",
    "Schedule",
    "ScheduleInfo",
    "Scripted",
    "SetupError",
    "Sleep",
    "Spend",
    "StoreUnavailable",
    "Timeline",
    "Tool",
    "ToolContext",
    "ToolError",
    "TraceRow",
    "TransientError",
    "Trend",
    "Unknown",
    "Value",
    "Wait",
    "WaitFor",
    "Webhook",
    "ask_user",
    "sleep",
    "tool",
]
