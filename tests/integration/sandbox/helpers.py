from contextlib import suppress
from pathlib import Path

from roundsman import Call, Say

TOKEN = "tok-5f1c9a7e3b2d4068"
COMMIT = "git add -A && git commit -qm Mend && git rev-parse HEAD"


def script_of(*steps):
    def script(run):
        step = steps[run.rounds] if run.rounds < len(steps) else Say("Done.")
        step = step(run) if callable(step) else step
        return Call("shell", command=step) if isinstance(step, str) else step

    return script


def push_to(branch):
    """Pushes the commit that the latest shell command printed last."""

    def step(run):
        printed = [a.result["output"] for a in run.actions if a.tool == "shell"][-1]
        return Call("git_push", branch=branch, commit=printed.split()[-1])

    return step


def after(act, step):
    """Something happens outside, and then the model takes the step."""

    def both(run):
        act()
        return step(run) if callable(step) else step

    return both


def printed(output, exit_code=0):
    return {"exit_code": exit_code, "output": output}


def workspaces_in(home):
    return list(Path(home).glob("sandboxes/*/run_*"))


def is_running(*command):
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cmdline").read_bytes().split(b"\0")[:-1] == [*map(str.encode, command)]:
                return True
    return False
