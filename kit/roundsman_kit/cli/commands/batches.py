"""The commands that submit, follow and list batches: `batch` and `batches`."""

import json
import time
from contextlib import suppress
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from roundsman import BadJob, BatchHandle, BatchJob, BatchProgress, Rejected, StoreUnavailable
from roundsman.core.log.states import SUCCESSES
from roundsman.core.values import Json, digest
from roundsman.core.views.display import number, plural, usd
from roundsman.store.runs import PAGE
from roundsman_kit.cli import options
from roundsman_kit.cli.job_files import JobFile, read_jobs
from roundsman_kit.cli.session import Session, open_session
from roundsman_kit.cli.terminal import Span, add_tenant_column, age, err, out, print_list, styled

REDRAW_S = 0.5
LINE_EVERY_S = 30
"""How often progress is printed where there is no terminal to draw a bar on."""
_SHOWN = ("tags", "ok", "reason", "output", "detail")


def batch(
    target: Annotated[
        str, typer.Argument(metavar="AGENT_OR_BATCH", help="An agent, or the id of a batch.")
    ],
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Argument(
            metavar="[FILE.jsonl]",
            help='A job on each line, such as {"prompt": "Hello."}; - reads standard input.',
        ),
    ] = None,
    max_cost_usd: Annotated[
        float | None,
        typer.Option(help="What all the jobs may spend. With a batch's id, its new total."),
    ] = None,
    tenant: options.Tenant = None,
    idempotency_key: Annotated[
        str | None,
        typer.Option(help="By default it comes from the jobs. Give a new one to run them again."),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="With a batch's id: resume its failed runs.")
    ] = False,
    limit: options.Limit = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="With a batch's id: stop it.")] = False,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the batch's id, and do not wait.")
    ] = False,
) -> None:
    """Run a file of jobs under one cap, and print a line of JSON for each.

    Ctrl-C leaves the batch running. To attach again, repeat the command, or give the batch's id.
    """
    if file is None and not target.startswith("batch_"):
        raise typer.BadParameter("give an agent and a file, or the id of a batch.")
    if file and (retry_failed or cancel):
        raise typer.BadParameter("--retry-failed and --cancel go with the id of a batch.")
    if not file and (tenant, idempotency_key) != (None, None):
        raise typer.BadParameter("--tenant and --idempotency-key go with a file.")
    if cancel and (retry_failed or max_cost_usd is not None):
        raise typer.BadParameter("--cancel goes with neither --retry-failed nor --max-cost-usd.")
    if (limits := options.read_limits(limit)) and not retry_failed:
        raise typer.BadParameter("it goes with --retry-failed.", param_hint="--limit")
    jobs = read_jobs(file, getattr(file, "name", "<stdin>")) if file else None
    with open_session() as session:
        if jobs is None:
            handle = session.client.batch(target)
            _change(handle, max_cost_usd, retry_failed, limits, cancel)
        elif max_cost_usd is None:
            raise typer.BadParameter("say what the batch may spend.", param_hint="--max-cost-usd")
        else:
            handle = _submit(session, target, jobs, max_cost_usd, tenant, idempotency_key)
        if not (progress := handle.progress()).at_rest:
            session.warn_if_no_fleet(progress.agent)
        if detach:
            out.line(handle.id)
            return
        try:
            progress = _follow(handle)
            for start in range(0, progress.total, PAGE):
                for job in handle.jobs(start=start, limit=PAGE):
                    print(json.dumps(_as_line(job)), flush=True)
        except KeyboardInterrupt:
            err.line("The batch goes on. To attach again: ", _command(handle.id))
            raise typer.Exit(options.INTERRUPTED) from None
    _print_ending(progress)
    succeeded = sum(progress.by_reason.get(reason, 0) for reason in SUCCESSES)
    raise typer.Exit(0 if succeeded == progress.total else options.NOT_A_SUCCESS)


def batches(
    tenant: options.Filter = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 50,
    as_json: options.AsJson = False,
) -> None:
    """List batches, newest first."""
    with open_session() as session:
        found = session.client.batches(tenant=tenant, limit=limit)
    rows: list[list[Span]] = [
        [b.id, b.agent, styled(b.state), f"{b.total - b.live}/{b.total}", usd(b.spend_usd),
         usd(b.max_cost_usd), age(b.created_at)]
        for b in found
    ]  # fmt: skip
    head = ["BATCH", "AGENT", "STATE", "ENDED", "SPENT", "CAP", "AGE"]
    add_tenant_column(head, rows, [each.tenant for each in found])
    print_list(found, as_json, head, rows, "No batches.")


def _submit(
    session: Session, agent: str, file: JobFile, cap_usd: float, tenant: str | None, key: str | None
) -> BatchHandle:
    began = time.monotonic()
    err.line(f"Checking and storing {plural(len(file.jobs), 'job')}.")
    try:
        handle = session.client.submit_batch(
            agent,
            file.jobs,
            max_cost_usd=cap_usd,
            tenant=tenant,
            idempotency_key=digest([agent, file.jobs]) if key is None else key,
        )
    except BadJob as bad:
        raise file.refusal(bad.code, file.lines[bad.index], bad.why) from None
    except Rejected as refusal:
        if refusal.code != "key_reused":
            raise
        advice = "To raise its cap, give its id. For a new batch, give a new --idempotency-key."
        raise Rejected(refusal.code, f"{refusal} {advice}") from None
    except KeyboardInterrupt:
        err.line("Repeat the command to go on. No job starts until all are stored.")
        raise typer.Exit(options.INTERRUPTED) from None
    age_s = session.store.clock.now_ms() / 1000 - handle.progress().created_at.timestamp()
    if age_s > time.monotonic() - began:
        err.line(f"These jobs were submitted before, so this attaches to {handle.id}.")
        err.line("To run them again, give a new --idempotency-key.")
    else:
        err.line(f"Submitted {handle.id}.")
    return handle


def _change(
    handle: BatchHandle, cap_usd: float | None, retry: bool, limits: Json, cancel: bool
) -> None:
    by = options.login()
    if cancel:
        handle.cancel(by=by)
    if cap_usd is not None:
        handle.resume(max_cost_usd=cap_usd, by=by)
    if retry:
        result = handle.retry_failed(limits=limits, by=by)
        err.lines(f"Skipped {id}: {why}" for id, why in result.skipped.items())
        err.line(f"Resumed {len(result.resolved)}, and left {len(result.skipped)} alone.")


def _follow(handle: BatchHandle) -> BatchProgress:
    """Show the batch's progress until it is at rest."""
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    console, told_at = Console(stderr=True), time.monotonic()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, has_answered = bar.add_task("", total=None), True
        while True:
            try:
                with suppress(TimeoutError):
                    return handle.wait(REDRAW_S)
                progress = handle.progress()
            except StoreUnavailable:
                if has_answered:
                    err.line("The store is not answering. This goes on once it is back.")
                has_answered = False
                continue
            has_answered = True
            ended = progress.total - progress.live
            bar.update(task, total=progress.total, completed=ended, description=_totals(progress))
            if bar.disable and time.monotonic() - told_at >= LINE_EVERY_S:
                err.line(f"{ended:,} of {progress.total:,} ended: {_totals(progress)}")
                told_at = time.monotonic()


def _totals(progress: BatchProgress) -> str:
    endings = [f"{jobs:,} {reason}" for reason, jobs in progress.by_reason.items()]
    waiting = [f"{progress.waiting:,} waiting"] if progress.waiting else []
    return ", ".join(
        [*endings, *waiting, f"{usd(progress.spend_usd)} of {usd(progress.max_cost_usd)}"]
    )


def _as_line(job: BatchJob) -> dict[str, Json]:
    """Every line has the same fields. Those of a job that has not ended are null."""
    packet = job.packet
    shown = {name: packet and getattr(packet, name) for name in _SHOWN}
    spend_usd = packet.spend.usd if packet else None
    return {"index": job.index, "run_id": job.run_id, **shown, "spend_usd": spend_usd}


def _print_ending(progress: BatchProgress) -> None:
    ended = f"{progress.total - progress.live:,} of {plural(progress.total, 'job')} ended"
    err.line(f"{ended}: {_totals(progress)}.")
    if progress.packet_id:
        more = f"--max-cost-usd {number(2 * progress.max_cost_usd or 1)}"
        err.line(f"The batch is out of money, and waits as the handoff {progress.packet_id}.")
        err.line("To give it more: ", _command(progress.id, more))
    if waiting := progress.open_handoffs - bool(progress.packet_id):
        err.line(f"Open handoffs: {waiting:,}. To read them: ", ("roundsman handoffs", "cyan"))
        err.line("To retry those that failed: ", _command(progress.id, "--retry-failed"))


def _command(*words: str) -> Span:
    return " ".join(["roundsman batch", *words]), "cyan"
