"""`roundsman schedule`: list, pause, resume and fire the agents' schedules."""

from datetime import datetime
from typing import Annotated

import typer

from roundsman import ScheduleInfo
from roundsman_kit.cli.options import AsJson, By, Filter, login
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import Span, add_tenant_column, err, print_list, print_result

app = typer.Typer(
    name="schedule", help="List, pause, resume and fire schedules.", rich_markup_mode=None
)

Id = Annotated[str, typer.Argument(metavar="SCHEDULE", help="A schedule's id: AGENT:NAME.")]
Key = Annotated[str | None, typer.Option(help="A repeat with the same key starts no other run.")]


@app.command("list")
def list_schedules(agent: Filter = None, tenant: Filter = None, as_json: AsJson = False) -> None:
    """List schedules, each with its next firing in its own time zone."""
    with open_session() as session:
        schedules = session.client.schedules(agent=agent, tenant=tenant)
    head = ["SCHEDULE", "STATE", "CRON", "ZONE", "NEXT", "LAST RUN"]
    rows = [_row(each) for each in schedules]
    add_tenant_column(head, rows, [each.tenant for each in schedules])
    print_list(schedules, as_json, head, rows, "No schedules.")
    err.lines(f"{each.id}: {each.problem}" for each in schedules if each.problem and not as_json)


@app.command()
def pause(id: Id, by: By = None, as_json: AsJson = False) -> None:
    """Start no more of a schedule's runs. The pause lasts through deploys."""
    with open_session() as session:
        schedule = session.client.pause_schedule(id, by=by or login())
    print_result(schedule, as_json, f"Paused {id}.")


@app.command()
def resume(id: Id, as_json: AsJson = False) -> None:
    """Go on from a schedule's next firing. Those that fell in the pause get no run."""
    with open_session() as session:
        schedule = session.client.resume_schedule(id)
    print_result(schedule, as_json, f"Resumed {id}. Next: {_time(schedule.next_at)} {schedule.tz}.")


@app.command()
def fire(id: Id, key: Key = None, as_json: AsJson = False) -> None:
    """Start one of a schedule's runs now, and print its id."""
    with open_session() as session:
        run = session.client.fire_schedule(id, idempotency_key=key)
        session.warn_if_no_fleet(id.partition(":")[0])
    print_result({"id": run.id}, as_json, run.id)


def _row(info: ScheduleInfo) -> list[Span]:
    return [info.id, info.state, info.cron, info.tz, _time(info.next_at), info.last_run_id or "-"]


def _time(at: datetime | None) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S}" if at else "-"
