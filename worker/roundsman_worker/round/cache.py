"""The runs that this worker has had lately, so that a round reads only what is new in a log."""

from collections import OrderedDict, defaultdict
from dataclasses import dataclass, field

from roundsman.core.state.bodies import Bodies
from roundsman.store.runs.journal import LoadedRun
from roundsman_worker.context.window import RenderedTurns
from roundsman_worker.models.written import WrittenHistory

MAX_RUNS = 10_000
MAX_BYTES = 64_000_000


@dataclass
class CachedRun:
    """A run, and what the worker has worked out for it. All of it can be rebuilt from the store."""

    loaded: LoadedRun
    files: dict[str, str] = field(default_factory=dict)
    rendered_turns: RenderedTurns = field(default_factory=dict)
    bodies: Bodies = field(default_factory=Bodies)
    written: defaultdict[str | None, WrittenHistory] = field(
        default_factory=lambda: defaultdict(WrittenHistory)
    )
    """By a framework's scope. It takes about as much room as `bodies`."""

    @property
    def size(self) -> int:
        return self.loaded.size + sum(map(len, self.files.values())) + 2 * self.bodies.size


class RunCache:
    """A round takes its run out, and puts it back only after its last commit.

    So no run in the cache is ahead of the store.
    """

    def __init__(self) -> None:
        self._runs: OrderedDict[str, CachedRun] = OrderedDict()
        self._bytes = 0

    def version_of(self, run_id: str) -> int:
        """The version from which the worker needs the run's records."""
        return cached.loaded.run.version if (cached := self._runs.get(run_id)) else 1

    def take(self, run_id: str) -> CachedRun | None:
        if cached := self._runs.pop(run_id, None):
            self._bytes -= cached.size
        return cached

    def put(self, cached: CachedRun) -> None:
        self.take(cached.loaded.run.id)
        self._runs[cached.loaded.run.id] = cached
        self._bytes += cached.size
        while len(self._runs) > MAX_RUNS or (self._bytes > MAX_BYTES and len(self._runs) > 1):
            self.take(next(iter(self._runs)))
