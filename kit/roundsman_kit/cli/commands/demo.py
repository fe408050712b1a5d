"""`roundsman demo`: runs the Northstar example once for each way in which it can end."""

from roundsman import AsyncClient, AsyncRunHandle, Packet, RoundsmanError
from roundsman.core.views.display import plural, usd
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman_kit.cli.options import load_settings
from roundsman_kit.cli.packets import print_packet
from roundsman_kit.cli.terminal import err, out, styled
from roundsman_kit.cli.traces import print_trace
from roundsman_kit.embedded.fleet import EmbeddedFleet, FleetConfig
from roundsman_kit.northstar import CASES, Case

APP = "roundsman_kit.northstar"
TIMEOUT_S = 120
SHOWN_REASON = "non_progress"
"""The ending whose trace and packet are shown."""


def demo() -> None:
    """Run an example agent to each of its endings. It needs no API key."""
    settings = load_settings()
    out.paragraph(
        "Northstar researches four competitors, with a scripted model and made-up prices. "
        f"These {len(CASES)} jobs go through a real store, dispatcher and Celery worker."
    )
    fleet = EmbeddedFleet(FleetConfig(APP), settings, err.line)
    with fleet.running():
        fleet.supervise(_run_cases(settings))


async def _run_cases(settings: Settings) -> None:
    async with AsyncClient(store=Store.open(settings)) as client:
        runs = [
            await client.submit(case.agent, case.prompt, data=case.data, limits=case.limits)
            for case in CASES
        ]
        packets = [
            await _run_case(client, case, run) for case, run in zip(CASES, runs, strict=True)
        ]
        shown = next(packet for packet in packets if packet.reason == SHOWN_REASON)
        _heading(f"$ roundsman trace {shown.run_id}")
        print_trace(out, await client.run(shown.run_id).trace())
    _heading(f"$ roundsman show {shown.run_id}")
    print_packet(out, shown)

    _heading("Every job ended as expected. Try these next:")
    out.table(
        [
            [("  roundsman handoffs", "cyan"), "what waits for a person"],
            [(f"  roundsman trace {packets[0].run_id}", "cyan"), "the steps of the first job"],
            [(f"  roundsman up {APP}", "cyan"), "a fleet, and a link to its console"],
        ]
    )


async def _run_case(client: AsyncClient, case: Case, run: AsyncRunHandle) -> Packet:
    out.line()
    out.paragraph(case.story)
    packet = await _ending(case, run, case.expect)
    if case.approve:
        await client.resolve(packet.id, "approve", by="demo")
        out.line("The demo approves the call, and the same run goes on.")
        await _ending(case, run, "completed")
    return packet


async def _ending(case: Case, run: AsyncRunHandle, expected: str) -> Packet:
    packet = await run.wait(TIMEOUT_S)
    reason, style = styled(packet.reason)
    totals = f"{plural(packet.rounds, 'round'):<8}  {usd(packet.spend.usd)}"
    out.line((f"  {reason:<18}", style), totals, (f"  {run.id}", "dim"))
    if reason != expected:
        raise RoundsmanError(
            f"The case {case.name} ended as {reason}, not {expected}: {packet.detail}"
        )
    return packet


def _heading(text: str) -> None:
    out.line()
    out.line((text, "bold"))
