"""The commands that end a run's waits: `signal` and `answer`."""

from typing import Annotated

import typer

from roundsman.core.views.display import json_or_text, typed_value
from roundsman_kit.cli import options
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import print_result

Key = Annotated[str | None, typer.Option(help="A repeat with this key sends nothing.")]


def signal(
    id: options.RunId,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    payload: Annotated[
        str, typer.Argument(metavar="[PAYLOAD]", help="JSON or text. - reads standard input.")
    ] = "null",
    by: options.By = None,
    idempotency_key: Key = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a run a signal. If no call waits for it yet, it is kept."""
    value = json_or_text(options.read_prompt(payload, "PAYLOAD"))
    with open_session() as session:
        run = session.run(id)
        run.signal(name, value, by=by or options.login(), idempotency_key=idempotency_key)
        print_result({"id": run.id}, as_json, f"Sent to {run.id}.")
        session.warn_if_no_fleet(run.info().agent)


def answer(
    id: options.RunId,
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="Text or JSON. - reads standard input.")
    ],
    action: Annotated[str | None, typer.Option(help="Which question, if several are open.")] = None,
    of: Annotated[str | None, typer.Option(metavar="RUN", help="Whose, among sub-agents.")] = None,
    by: options.By = None,
    idempotency_key: Key = None,
    as_json: options.AsJson = False,
) -> None:
    """Answer a run's open question."""
    text = options.read_prompt(value, "VALUE")
    with open_session() as session:
        run = session.run(id)
        info = run.info()
        named = (w for w in info.waits if action in (None, w.action_id) and of in (None, w.run_id))
        asked = (wait.expects for wait in named if wait.question)
        typed, by = typed_value(text, next(asked, None)), by or options.login()
        run.answer(typed, action_id=action, run_id=of, by=by, idempotency_key=idempotency_key)
        print_result({"id": run.id}, as_json, f"Sent to {run.id}.")
        session.warn_if_no_fleet(info.agent)
