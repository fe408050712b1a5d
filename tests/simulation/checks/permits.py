"""A tool's `max_concurrency` holds while nothing fails, and no run is left in its line."""

from tests.simulation.checks import check
from tests.simulation.checks.hazards import LEASE_MS


@check
def no_run_is_left_waiting_for_a_tool(after):
    if left := after.stored.counted("runs_awaiting_tool"):
        yield f"runs_awaiting_tool is left at {left}"


@check
def a_permit_is_taken_back_only_from_a_worker_that_failed(after):
    processes, out = {process.name: process for process in after.workers}, {}
    for command in after.commands:
        tool, permit = command.args.get("tool"), command.args.get("permit")
        if command.name == "permits/release" and out.get(tool, (None,))[0] == permit:
            del out[tool]
        elif command.name == "permits/acquire" and command.answer == "ok":
            held, holder, since_ms = out.get(tool, (permit, None, 0))
            if held != permit and holder.was_healthy(since_ms - LEASE_MS, command.at_ms):
                yield f"{tool} gave out {permit} while {holder.name} had {held}"
            out[tool] = permit, processes[command.sender], command.at_ms
