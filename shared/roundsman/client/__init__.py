"""What a backend uses: submit jobs, follow them, and resolve their handoffs."""

from roundsman.client.asynchronous import AsyncClient
from roundsman.client.attachments import Attachment
from roundsman.client.blocking import Client, RunHandle
from roundsman.client.handle import AsyncRunHandle
from roundsman.client.reading import LogEntry, RunInfo
from roundsman.client.schedules import ScheduleInfo

__all__ = [
    "AsyncClient",
    "AsyncRunHandle",
    "Attachment",
    "Client",
    "LogEntry",
    "RunHandle",
    "RunInfo",
    "ScheduleInfo",
]
