"""What code says to a model that stopped too soon."""

from roundsman.core.log import Told
from roundsman.core.run import Run

MAX_MISSING_TOLD = 20


def reminder(run: Run) -> Told | None:
    """Needed when the model had the last word, and the run goes on all the same."""
    if run.step is None or run.step.actions or run.timeline[-1] is not run.step:
        return None
    lines = ["The job is not finished."]
    if run.answered and run.answered.fault:
        lines.append(f"You stopped, but {run.answered.fault}.")
    if run.missing:
        lines += ["Still missing:", *(f"- {item}" for item in run.missing[:MAX_MISSING_TOLD])]
    lines.append("Go on: call a tool, or give a whole final answer.")
    return Told(text="\n".join(lines), by="code")
