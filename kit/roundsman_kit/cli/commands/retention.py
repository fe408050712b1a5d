"""The commands on stored runs: `export`, `import`, `fork`, `erase` and `recover`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from roundsman.core.views.display import plural
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.exporting import export_snapshot
from roundsman.store.retention.files import encode, load
from roundsman.store.retention.recovery import hold_restored_runs
from roundsman_kit.cli.options import AsJson, RunId, login
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import confirm_or_exit, err, out, print_json, print_result

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def export(
    id: RunId,
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="By default, standard output.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same as FILE.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a whole run as a JSON snapshot."""
    with open_session() as session:
        run, path = session.run(id), output or file
        if path is None:
            sys.stdout.buffer.write(encode(run_blocking(export_snapshot(session.store, run.id))))
        else:
            path = path / f"{run.id}.json" if path.is_dir() else path
            run.export(path)
            if as_json:
                print_json({"id": run.id, "file": path})
            else:
                err.line(f"Wrote {path}.")
        if run.info().packet_id is None:
            err.line("The run is live here. Stop this fleet before the copy goes on elsewhere.")


def import_run(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A snapshot.")],
    as_json: AsJson = False,
) -> None:
    """Import a snapshot, and print the id of its run. A live run continues."""
    snapshot = load(file)
    with open_session(create=True) as session:
        run_blocking(session.store.retention.import_snapshot(snapshot))
        info = session.run(snapshot.run_id).info()
        print_result(info, as_json, info.id)
        if info.packet_id is None:
            session.warn_if_no_fleet(info.agent)


def fork(
    id: RunId,
    round: Annotated[
        int | None, typer.Option(min=0, help="The last round to keep. By default, all.")
    ] = None,
    message: Annotated[
        str | None, typer.Option(help="A message for the model in the new run.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Start a new run from an earlier round, and print its id. No write is made again."""
    with open_session() as session:
        info = session.run(id).fork(round=round, message=message, by=login()).info()
        print_result(info, as_json, info.id)
        session.warn_if_no_fleet(info.agent)


def erase(
    id: Annotated[str | None, typer.Argument(metavar="RUN", help="A run's id.")] = None,
    tenant: Annotated[
        str | None, typer.Option(help="Erase all its runs, notes and credentials.")
    ] = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Permanently remove a run's or a tenant's content everywhere. Spend totals stay."""
    if (id is None) == (tenant is None):
        raise typer.BadParameter("give a run, or --tenant.")
    what = f"run {id!r}" if tenant is None else f"all the content of tenant {tenant!r}"
    if sys.stdin.isatty() and not yes:
        confirm_or_exit(f"Erase {what} for good?")
    with open_session() as session:
        erased = session.client.erase(id, tenant=tenant)
    print_result(erased, as_json, f"Erased {plural(len(erased.runs), 'run')}.")
    for remainder in erased.remains:
        err.line(remainder)
    for run_id in erased.live:
        err.line(f"{run_id} is live: cancel it, and erase again.")
    raise typer.Exit(1 if erased.live else 0)


def recover(
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Hold every live run for review. Run it after a restore from backup, before workers start."""
    if sys.stdin.isatty() and not yes:
        confirm_or_exit(
            "Hold every live run for review, and have each of its writes need approval?"
        )
    with open_session() as session:
        recovered = run_blocking(hold_restored_runs(session.store))
    if as_json:
        print_json(recovered)
    else:
        held, marked = (
            plural(len(recovered.held), "live run"),
            plural(len(recovered.marked), "other"),
        )
        out.line(f"Held {held} for review, and marked {marked} that may go on.")
        err.line("Workers may start now. `roundsman handoffs` lists what waits for a person.")
