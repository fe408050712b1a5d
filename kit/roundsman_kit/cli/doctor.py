"""`roundsman doctor`."""

import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from roundsman_kit.cli.options import AsJson, load_settings
from roundsman_kit.cli.terminal import Span, out, print_json
from roundsman_kit.cli.wording import count

STYLES = {"ok": "green", "note": "yellow", "problem": "bold red"}

AppToLoad = Annotated[
    str | None, typer.Argument(metavar="APP", help="Also check that its agents load.")
]


def doctor(app: AppToLoad = None, as_json: AsJson = False) -> None:
    """Check the store, workers, dispatchers and agents."""
    from roundsman_kit.doctor import examine  # it loads kombu

    with redirect_stdout(sys.stderr):  # APP may print
        findings = examine(load_settings(), app)
    problems = sum(finding.status == "problem" for finding in findings)
    if as_json:
        print_json({"ok": not problems, "findings": findings})
    else:
        rows: list[list[Span]] = []
        for finding in findings:
            rows.append([(finding.status, STYLES[finding.status]), finding.check, finding.detail])
            if finding.mend:
                rows.append(["", "", (finding.mend, "cyan")])
        out.table(rows, wrap={1: 1, 2: 3})
        out.line()
        out.line((f"{count(problems, 'problem')}." if problems else "Nothing is wrong.", "bold"))
    raise typer.Exit(1 if problems else 0)
