"""The `request` command, which shows what a model was sent."""

from typing import Annotated

import typer

from roundsman.core.views.display import timestamp
from roundsman_kit.cli.options import AsJson, RunId
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import Span, brief, print_json, print_list

MAX_ERROR_CHARS = 80


def request(
    id: RunId,
    round: Annotated[int, typer.Option(help="The round's number, as `trace` shows it.")],
    attempt: Annotated[int | None, typer.Option(help="By default, the round's last.")] = None,
    attempts: Annotated[bool, typer.Option("--attempts", help="List them instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """Print the body that the model was sent in a round, as JSON."""
    if attempts and attempt is not None:
        raise typer.BadParameter("give either it or --attempts.", param_hint="--attempt")
    with open_session() as session:
        if not attempts:
            print_json(session.run(id).request(round=round, attempt=attempt))
            return
        found = session.run(id).requests(round=round)
    rows: list[list[Span]] = [
        [
            str(each.attempt),
            timestamp(each.at),
            each.model,
            "a summary" if each.summary else "a turn",
            each.outcome,
            brief(each.error, MAX_ERROR_CHARS),
        ]
        for each in found
    ]
    head = ["ATTEMPT", "SENT", "MODEL", "ASKED FOR", "OUTCOME", "ERROR"]
    print_list(found, as_json, head, rows, "No requests.")
