"""What an evaluation finds. As JSON, it is what `roundsman eval --json` prints."""

from typing import Literal, get_args

from pydantic import Field, computed_field

from roundsman.core.log.states import Reason, Status
from roundsman.core.values import Data, Json
from roundsman.core.views.run_view import Action

Verdict = Literal["worse", "inconclusive", "changed", "better", "same", "skipped"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""In the order in which they need attention."""


class Step(Data):
    """A call, by the agent or a sub-agent. Its secret arguments are masked."""

    agent: str
    round: int
    tool: str
    arguments: dict[str, Json]
    status: Status


class Outcome(Data):
    """What came of a job: in the stored run, or on today's agent. A check is given one."""

    prompt: str = Field(exclude=True)
    data: Json = Field(exclude=True)
    tags: dict[str, str] = Field(exclude=True)
    tenant: str = Field(exclude=True)
    actions: list[Action] = Field(exclude=True, repr=False)
    """Every call with its result, a sub-agent's too."""
    reason: Reason
    ok: bool
    output: Json
    writes: list[Step]
    """Those that were made or would have been, and those that a reviewer has yet to decide."""
    rounds: int
    cost_usd: float
    """Both include the sub-agents'."""
    checks: dict[str, bool | str] = Field(default_factory=dict)
    """Whether each check passed, or how it broke."""


class Divergence(Data):
    """The first call in which two runs differ. A run that had no further call has None."""

    before: Step | None
    after: Step | None


class Comparison(Data):
    """One stored run, and its rerun."""

    run_id: str
    verdict: Verdict
    why: str = ""
    before: Outcome | None = None
    after: Outcome | None = None
    """None if the job was skipped, or cut short."""
    diverged: Divergence | None = None
    writes_added: list[Step] = Field(default_factory=list)
    writes_dropped: list[Step] = Field(default_factory=list)
    missing_results: list[Step] = Field(default_factory=list)
    """The reads that matched no stored call, and so got an error."""


class Evaluation(Data):
    agent: str
    runs: list[Comparison]
    """Newest first."""
    spent_usd: float
    max_cost_usd: float
    max_inconclusive: int

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counts(self) -> dict[Verdict, int]:
        return {each: sum(run.verdict == each for run in self.runs) for each in VERDICTS}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def problem(self) -> str | None:
        """Why the change is not shown to be safe, if it is not."""
        counts, total = self.counts, len(self.runs)
        if counts["worse"]:
            return f"{counts['worse']} of {total} got worse."
        if counts["inconclusive"] + counts["skipped"] == total:
            return "No run could be compared, so nothing is known of the change."
        if counts["inconclusive"] > self.max_inconclusive:
            return f"{counts['inconclusive']} of {total} could not be compared."
        return None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return self.problem is None
