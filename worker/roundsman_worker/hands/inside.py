"""The context of Roundsman's own tools, which may see more than a user's."""

from dataclasses import dataclass, field

from roundsman.core.run import Run
from roundsman.scrubbing import Scrubber
from roundsman.store.store import Store
from roundsman.tools import ToolContext


@dataclass(frozen=True, kw_only=True)
class Inside(ToolContext):
    run: Run = field(repr=False)
    store: Store = field(repr=False)
    scrubber: Scrubber = field(repr=False)
