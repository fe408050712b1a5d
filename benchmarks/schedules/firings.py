"""The schedules that both sides declare, and the notes that their jobs leave."""

import os
import time
from datetime import datetime
from pathlib import Path


def declared() -> tuple[int, str]:
    """How many schedules, and their cron expression."""
    return int(os.environ["SCHEDULES"]), os.environ["CRON"]


def note(schedule: int, due: datetime) -> None:
    with Path(os.environ["NOTES"]).open("a") as notes:
        notes.write(f"{schedule} {due.timestamp():.0f} {time.time()}\n")


def read(notes: Path) -> list[tuple[int, int, float]]:
    """For each job: its schedule, when it was due, and when its code began."""
    lines = map(str.split, notes.read_text().splitlines())
    return [(int(schedule), int(due), float(began)) for schedule, due, began in lines]
