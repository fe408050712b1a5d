"""What all lists share."""

from typing import Annotated, Generic, TypeVar

from fastapi import Query
from pydantic import BaseModel, Field

from roundsman.store.runs import PAGE

T = TypeVar("T")

DEFAULT_LIMIT = 50

Name = Annotated[str, Field(min_length=1)]
"""A filter. An empty one would match everything, which nobody means."""
Cursor = Annotated[Name | None, Query(description="The `next_cursor` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=PAGE)]


class Page(BaseModel, Generic[T]):
    items: list[T]
    next_cursor: str | None = Field(description="Null on the last page, and only there.")
