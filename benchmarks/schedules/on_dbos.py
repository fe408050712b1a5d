"""The schedules on DBOS. A job is a workflow with one step, which leaves the note."""

import signal
import sys
from datetime import datetime

from dbos import DBOS

from benchmarks.schedules.firings import declared, note


@DBOS.step()
def leave_note(schedule: int, due: datetime) -> None:
    note(schedule, due)


@DBOS.workflow()
def job(due: datetime, schedule: int) -> None:
    leave_note(schedule, due)


def serve(url: str, queue_poll_s: float) -> None:
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    DBOS.register_queue("jobs", polling_interval_sec=queue_poll_s)
    count, cron = declared()
    terms = {"workflow_fn": job, "schedule": cron, "queue_name": "jobs"}
    DBOS.apply_schedules([{"schedule_name": f"s{n}", "context": n, **terms} for n in range(count)])
    print('{"event": "ready"}', flush=True)
    signal.pause()


if __name__ == "__main__":
    serve(sys.argv[1], float(sys.argv[2]))
