"""The options that describe a job, which `submit` and `run` share."""

from pathlib import Path
from typing import Annotated

import typer

from roundsman.core.errors import Rejected
from roundsman.core.tags import parse_tags
from roundsman.core.values import Json
from roundsman_kit.cli.options import read_json

MAX_HISTORY_FILE_BYTES = 50_000_000

Tag = Annotated[
    list[str] | None,
    typer.Option("--tag", metavar="NAME:VALUE", help="Such as ticket:77. May be repeated."),
]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="One of the agent's named models.")
]
History = Annotated[
    Path | None,
    typer.Option(
        "--history",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="The conversation so far: a JSON list of messages, each with role and content.",
    ),
]


def read_tags(written: list[str] | None) -> dict[str, str]:
    try:
        return parse_tags(written or ())
    except Rejected as error:
        raise typer.BadParameter(error.message, param_hint="--tag") from None


def read_history(path: Path | None) -> Json:
    if path is None:
        return None
    with path.open("rb") as file:
        content = file.read(MAX_HISTORY_FILE_BYTES + 1)
    if len(content) > MAX_HISTORY_FILE_BYTES:
        problem = f"it is over {MAX_HISTORY_FILE_BYTES} bytes."
        raise typer.BadParameter(problem, param_hint="--history")
    try:
        return read_json(content.decode("utf-8-sig"), "--history")
    except UnicodeDecodeError:
        raise typer.BadParameter("it is not UTF-8.", param_hint="--history") from None
