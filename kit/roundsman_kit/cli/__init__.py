"""The `roundsman` command.

To add a command, write a function in commands/ and list it below. Its docstring is its help.
Import Celery, FastAPI or a provider's SDK inside the function, so that other commands start fast.
"""

import io
import sys

import typer

from roundsman_kit.cli.commands import (
    batches,
    demo,
    evaluate,
    handoffs,
    jobs,
    monitoring,
    replay,
    requests,
    retention,
    run,
    runs,
    schedules,
    services,
    tenants,
    tokens,
    vault,
    waits,
)
from roundsman_kit.cli.terminal import err
from roundsman_kit.errors import USER_ERRORS, explain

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
    jobs.submit,
    batches.batch,
    batches.batches,
    runs.runs,
    runs.show,
    runs.trace,
    requests.request,
    jobs.cancel,
    jobs.send,
    waits.signal,
    waits.answer,
    handoffs.handoffs,
    handoffs.resolve,
    retention.export,
    retention.fork,
    replay.replay,
    retention.erase,
    retention.recover,
    monitoring.report,
    monitoring.trend,
    monitoring.endings,
    monitoring.outbox,
    monitoring.doctor,
):
    app.command()(command)
app.command("eval")(evaluate.evaluate)
app.command("import")(retention.import_run)
for group in (schedules.app, tenants.app, tokens.app, vault.app):
    app.add_typer(group)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model writes more than some locales can show
    try:
        code = app(sys.argv[1:] or ["--help"], prog_name="roundsman", standalone_mode=False)
    except typer.TyperException as misuse:
        code = _fail(f"{explain(misuse.format_message())} See --help.", misuse.exit_code)
    except USER_ERRORS as error:
        code = _fail(explain(error), 1)
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    err.line(("Error: ", "bold red"), message)
    return code
