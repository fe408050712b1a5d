"""Arguments and options that several commands share."""

import getpass
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from roundsman.core.values import Json
from roundsman.core.views.display import json_or_text
from roundsman.runtime.settings import Settings

App = Annotated[str, typer.Argument(metavar="APP", help="A Python file or module with agents.")]
AgentName = Annotated[str, typer.Argument(metavar="AGENT", help="The agent's name.")]
Prompt = Annotated[str, typer.Argument(metavar="PROMPT", help="The job; - reads standard input.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]
AnyId = Annotated[str, typer.Argument(metavar="RUN_OR_PACKET", help="A run's or a packet's id.")]

AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Filter = Annotated[str | None, typer.Option(help="Only those that match.")]
Tenant = Annotated[str | None, typer.Option(help="The tenant that the job is for.")]
JobData = Annotated[
    str | None,
    typer.Option("--data", metavar="JSON", help="Data for tools, hidden from the model."),
]
Limit = Annotated[
    list[str] | None,
    typer.Option("--limit", metavar="NAME=VALUE", help="Such as max_rounds=10. May be repeated."),
]
Attach = Annotated[
    list[Path] | None,
    typer.Option(
        "--attach",
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="An image or a PDF for the model. May be repeated.",
    ),
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait until the run ends.")]
By = Annotated[str | None, typer.Option(help="The name to record. By default, your login.")]

NOT_A_SUCCESS = 3
INTERRUPTED = 130


def load_settings() -> Settings:
    """Load the settings with an absolute home, in case APP changes the current folder."""
    settings = Settings.load()
    return settings.model_copy(update={"home": settings.home.expanduser().resolve()})


def login() -> str:
    """The user's name, which is recorded with what they do."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # containers often run as a user that has no name
        return f"uid {os.getuid()}"


def read_prompt(prompt: str, argument: str = "PROMPT") -> str:
    """The prompt, read from standard input if it is `-`."""
    if prompt != "-":
        return prompt
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise typer.BadParameter("standard input is not UTF-8.", param_hint=argument) from None


def read_json(text: str | None, option: str) -> Json:
    try:
        return None if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"it is not JSON ({error}).", param_hint=option) from None


def read_limits(pairs: list[str] | None) -> dict[str, Json] | None:
    limits = {}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise typer.BadParameter("write NAME=VALUE, as in max_rounds=10.", param_hint="--limit")
        limits[name] = json_or_text(value)
    return limits or None


def check_choice(value: str | None, choices: Sequence[str], option: str) -> None:
    if value not in (None, *choices):
        raise typer.BadParameter(f"choose from {', '.join(choices)}.", param_hint=option)
