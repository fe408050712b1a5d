"""Prepares an agent's schedules as a worker starts, so that a firing has nothing left to check."""

from roundsman.authoring.schedules import Schedule
from roundsman.client.jobs import prepare_job
from roundsman.core.errors import Rejected, SetupError
from roundsman.core.manifest import Manifest
from roundsman.core.schedules import ScheduleSpec
from roundsman.core.tags import MAX_TAGS
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.cron import OWN_TAGS

_JOB_OPTIONS = ("tenant", "data", "tags", "model", "limits", "priority")


def spec_of(schedule: Schedule, manifest: Manifest, scrubber: Scrubber) -> ScheduleSpec:
    """Raises `SetupError` if a submit of its job would be refused."""
    which = f"Agent {manifest.name}, schedule {schedule.name or repr(schedule.cron)}"
    options = {name: getattr(schedule, name) for name in _JOB_OPTIONS}
    try:
        job = prepare_job("", manifest, schedule.prompt, options, scrubber).job
    except Rejected as refusal:
        raise SetupError(f"{which}: {refusal}") from None
    if job.tags.keys() & OWN_TAGS or len(job.tags) + len(OWN_TAGS) > MAX_TAGS:
        own, most = " and ".join(OWN_TAGS), MAX_TAGS - len(OWN_TAGS)
        raise SetupError(f"{which}: a firing sets the tags {own}, and there may be {most} others.")
    fields = job.model_dump(mode="json", exclude_defaults=True)
    fields |= {"tenant": job.tenant, "traceparent": None}
    return ScheduleSpec(**dict(schedule.timing), name=schedule.name, job=fields)
