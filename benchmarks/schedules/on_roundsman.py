"""The schedules on Roundsman. A job is one round, in which a scripted model leaves the note."""

from datetime import datetime

from benchmarks.schedules.firings import declared, note
from roundsman import Agent, RunView, Say, Schedule, Scripted
from roundsman.authoring.schedules import MAX_SCHEDULES

COUNT, CRON = declared()


async def leave_note(run: RunView) -> Say:
    note(run.data, datetime.fromisoformat(run.tags["scheduled_for"]))
    return Say("Done.")


def agent(first: int) -> Agent:
    numbers = range(first, min(COUNT, first + MAX_SCHEDULES))
    schedules = [Schedule(CRON, "Work.", data=n, missed="all", overlap="allow") for n in numbers]
    return Agent(f"from{first}", model=Scripted(leave_note), schedules=schedules)


globals().update({each.name: each for each in map(agent, range(0, COUNT or 1, MAX_SCHEDULES))})
