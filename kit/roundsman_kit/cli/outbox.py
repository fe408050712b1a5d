"""`roundsman outbox`: how deliveries to `on_end` are going."""

from typing import Annotated

import typer

from roundsman import Rejected
from roundsman.store.redis.connection import finish
from roundsman_kit.cli.options import AsJson
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import err, out, print_json


def outbox(
    discard: Annotated[
        str | None, typer.Option(metavar="SINK", help="Give up on all that waits for this sink.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List each sink, with the packets that wait for it."""
    with open_session() as session:
        sinks = finish(session.store.fleet.stats()).sinks
        if discard is not None:
            if not (chosen := [sink.id for sink in sinks if sink.label == discard]):
                raise Rejected("no_such_sink", f"There is no sink {discard!r}.")
            err.line(f"Discarded: {finish(session.store.outbox.discard(chosen[0]))}.")
            sinks = finish(session.store.fleet.stats()).sinks
    if as_json:
        print_json([sink._asdict() for sink in sinks])
    elif sinks:
        rows = [[sink.label, str(sink.waiting), sink.error or ""] for sink in sinks]
        out.table(rows, head=["SINK", "WAITING", "LAST ERROR"])
    else:
        err.line("No agent has an on_end.")
