"""A job that an agent is given at set times."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from functools import cached_property
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import ValidationError

from roundsman.core.errors import SetupError, in_one_line
from roundsman.core.schedules import DAY_S, Missed, Overlap, Timing
from roundsman.core.values import Json
from roundsman.runtime.extras import MissingExtra, require

MAX_SCHEDULES = 100
"""For one agent. They are part of its manifest, which each submit reads."""
MAX_CRON_CHARS = 500

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """Starts a run with this prompt at the times of a cron expression, in the time zone `tz`."""

    cron: str
    """Five fields, or six with the seconds first."""
    prompt: str
    _: KW_ONLY
    tz: str = "UTC"
    name: str | None = None
    """By default a number, which it keeps through a deploy that changes its times or its job."""
    missed: Missed = "latest"
    """Which of the firings that an outage held up still get a run."""
    catch_up_s: float = DAY_S
    """A firing that is later than this gets none."""
    overlap: Overlap = "skip"
    """Whether a firing starts a run while the last one has not ended."""
    tenant: str | None = None
    data: Json = None
    tags: Mapping[str, str] | None = None
    model: str | None = None
    limits: Mapping[str, Json] | None = None
    priority: int = 0

    def __post_init__(self) -> None:
        try:
            self._check()
        except MissingExtra:
            raise
        except (ValueError, CronSimError) as error:
            why = in_one_line(error) if isinstance(error, ValidationError) else error
            raise SetupError(f"Schedule {self.cron!r:.60}: {why}.") from None

    @cached_property
    def timing(self) -> Timing:
        cron = " ".join(self.cron.split())
        return Timing.model_validate(vars(self) | {"cron": _SHORTHANDS.get(cron, cron)})

    def _check(self) -> None:
        """The rest of its job is checked against its agent, as a worker starts."""
        if not isinstance(self.cron, str) or len(self.cron) > MAX_CRON_CHARS:
            raise ValueError(f"cron must be text of at most {MAX_CRON_CHARS} characters")
        if len((cron := self.timing.cron).split()) not in (5, 6):
            raise ValueError("cron needs five fields: minute, hour, day, month and weekday")
        try:
            now = datetime.now(UTC).astimezone(ZoneInfo(self.tz))
        except (KeyError, ValueError, OSError):
            if not available_timezones():
                require("schedules", "A schedule, on a machine with no time zones,")
            raise ValueError(f"{self.tz!r:.60} is not a time zone, such as Europe/Oslo") from None
        if next(CronSim(cron, now), None) is None:
            raise ValueError("it would never fire")
        if not isinstance(self.prompt, str) or not self.prompt.strip():
            raise ValueError("the prompt must be text, and not empty")
        if self.name is not None and not (
            isinstance(self.name, str) and _NAME.fullmatch(self.name)
        ):
            raise ValueError("a name is a letter, and up to 63 letters, digits, dots or dashes")
        if (self.missed, self.overlap) == ("all", "skip"):
            raise ValueError('missed="all" starts runs together, so it needs overlap="allow"')


def problem_with(schedules: Sequence[Schedule]) -> str | None:
    """What is wrong with an agent's schedules, taken together."""
    if not isinstance(schedules, list | tuple) or not all(
        isinstance(each, Schedule) for each in schedules
    ):
        return "schedules must be a list of Schedule"
    if len(schedules) > MAX_SCHEDULES:
        return f"it has {len(schedules)} schedules, and may have {MAX_SCHEDULES}"
    for place, schedule in enumerate(schedules):
        if schedule.name and any(schedule.name == other.name for other in schedules[:place]):
            return f"two schedules are named {schedule.name}"
        if schedule in schedules[:place]:
            return f"the schedule {schedule.cron!r} is given twice"
    return None
