"""`roundsman run`: one job on the embedded fleet."""

import shlex
from contextlib import suppress

import typer

from roundsman import Client, Packet, RunHandle, StoreUnavailable
from roundsman_kit.cli import options
from roundsman_kit.cli.live import LiveView
from roundsman_kit.cli.packets import print_ending
from roundsman_kit.cli.terminal import err, out, print_json
from roundsman_kit.embedded.fleet import Fleet, Plan


def run(
    app: options.App,
    agent: options.AgentName,
    prompt: options.Prompt,
    tenant: options.Tenant = None,
    data: options.JobData = None,
    limit: options.Limit = None,
    attach: options.Attach = None,
    as_json: options.AsJson = False,
) -> None:
    """Run one job on the embedded fleet, and watch it."""
    settings, screen = options.load_settings(), err if as_json else out
    job_data, limits = options.read_json(data, "--data"), options.read_limits(limit)
    prompt = options.read_prompt(prompt)
    fleet = Fleet(Plan(app, agent), settings, err.line)
    with fleet.running(), Client(settings.store_url) as client:
        job = client.submit(
            agent, prompt, tenant=tenant, data=job_data, limits=limits, attachments=attach or ()
        )
        packet, interrupted = _see_through(fleet, job, LiveView(settings, job.id, screen))
        screen.line()
        print_ending(screen, packet)
        if set(packet.options) - {"close"}:
            screen.line("A resumed run goes on when a fleet is up:")
            screen.line((f"  roundsman up {shlex.quote(app)}", "cyan"))
        if packet.errors or packet.reason == "fatal_error":
            screen.line((f"The worker's log is {fleet.home.fleet_log}", "dim"))
        if as_json:
            print_json(packet)
    if interrupted:
        raise typer.Exit(options.INTERRUPTED)
    raise typer.Exit(0 if packet.ok else options.NOT_A_SUCCESS)


def _see_through(fleet: Fleet, job: RunHandle, view: LiveView) -> tuple[Packet, bool]:
    """The job's ending, and whether Ctrl-C brought it about."""
    try:
        return fleet.watching(view.follow()), False
    except KeyboardInterrupt:
        job.cancel(by=options.login())
        view.end_line()
        err.line("Cancelling. Ctrl-C again stops at once.")
        return fleet.watching(view.follow()), True
    except BaseException:
        # Left live, it would go on unwatched at the next fleet, and perhaps crash that too.
        with suppress(StoreUnavailable):
            job.cancel(by=options.login())
        view.end_line()
        raise
