"""Roundsman runs LLM agent jobs on a Celery fleet, one durable round per task."""

from roundsman.authoring.agent import Agent, Allow, Deny, Progress, Review
from roundsman.authoring.harness import Ask, Harness, Loop, PlanFirst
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
from roundsman.client import AsyncClient, AsyncRunHandle, Client, RunHandle, RunInfo
from roundsman.client.attachments import Attachment
from roundsman.client.reading import LogEntry
from roundsman.core.errors import (
    ArchiveUnavailable,
    Rejected,
    RoundsmanError,
    SetupError,
    StoreUnavailable,
)
from roundsman.core.limits import Limits
from roundsman.core.model import Model, Price
from roundsman.core.sinks import CeleryTask, Exchange, Webhook
from roundsman.core.views.events import Event
from roundsman.core.views.packet import Packet
from roundsman.core.views.run_view import Action, RunView, Spend
from roundsman.core.views.trace import TraceRow
from roundsman.toolsets import MCP, Memory, Repository, Resources, Sandbox

__all__ = [
    "MCP",
    "Action",
    "Agent",
    "Allow",
    "ArchiveUnavailable",
    "Ask",
    "AsyncClient",
    "AsyncRunHandle",
    "Attachment",
    "Call",
    "CeleryTask",
    "Client",
    "Deny",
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
    "Packet",
    "PlanFirst",
    "Price",
    "Progress",
    "Rejected",
    "Repository",
    "Resources",
    "Review",
    "RoundsmanError",
    "RunHandle",
    "RunInfo",
    "RunView",
    "Sandbox",
    "Say",
    "Scripted",
    "SetupError",
    "Spend",
    "StoreUnavailable",
    "Tool",
    "ToolContext",
    "ToolError",
    "TraceRow",
    "TransientError",
    "Unknown",
    "Webhook",
    "tool",
]
