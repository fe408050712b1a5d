"""The `roundsman` command. Celery, FastAPI and the SDKs load only in the processes that serve."""

import io
import sys

import typer

from roundsman_kit.cli import (
    acting,
    demo,
    doctor,
    keeping,
    outbox,
    reading,
    replay,
    report,
    resolve,
    run,
    services,
    tenants,
    tokens,
    vault,
)
from roundsman_kit.cli.terminal import err
from roundsman_kit.mistakes import MISTAKES, explain

app = typer.Typer(
    help="Run LLM agent jobs on a Celery fleet. Start with `roundsman demo`.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo.demo,
    run.run,
    services.up,
    services.worker,
    services.dispatcher,
    acting.submit,
    reading.runs,
    reading.show,
    reading.trace,
    acting.cancel,
    acting.send,
    reading.handoffs,
    resolve.resolve,
    keeping.export,
    keeping.fork,
    replay.replay,
    keeping.erase,
    keeping.recover,
    report.report,
    outbox.outbox,
    doctor.doctor,
):
    app.command()(command)
app.command("import")(keeping.import_run)
for group in (tenants.app, tokens.app, vault.app):
    app.add_typer(group)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model writes more than some locales can show
    try:
        code = app(sys.argv[1:] or ["--help"], prog_name="roundsman", standalone_mode=False)
    except typer.TyperException as misuse:
        code = _fail(f"{explain(misuse.format_message())} See --help.", misuse.exit_code)
    except MISTAKES as mistake:
        code = _fail(explain(mistake), 1)
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    err.line(("Error: ", "bold red"), message)
    return code
