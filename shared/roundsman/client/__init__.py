"""What a backend uses: submit jobs, follow them, and resolve their handoffs."""

from roundsman.client.asynchronous import AsyncClient
from roundsman.client.attachments import Attachment
from roundsman.client.batch_submit import BadJob
from roundsman.client.batches import AsyncBatchHandle, BatchJob
from roundsman.client.blocking import BatchHandle, Client, RunHandle
from roundsman.client.endings import EndingInfo
from roundsman.client.handle import AsyncRunHandle
from roundsman.client.reading import LogEntry, RunInfo
from roundsman.client.requests import RequestAttempt
from roundsman.client.schedules import ScheduleInfo
from roundsman.store.batches import BatchProgress

__all__ = [
    "AsyncBatchHandle",
    "AsyncClient",
    "AsyncRunHandle",
    "Attachment",
    "BadJob",
    "BatchHandle",
    "BatchJob",
    "BatchProgress",
    "Client",
    "EndingInfo",
    "LogEntry",
    "RequestAttempt",
    "RunHandle",
    "RunInfo",
    "ScheduleInfo",
]
