"""The `roundsman` command. Heavy modules are imported by the commands that need them."""

import sys

import typer

from roundsman_kit.cli import services
from roundsman_kit.mistakes import MISTAKES, explain

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(services.worker)
app.command()(services.dispatcher)


def main() -> None:
    try:
        app(prog_name="roundsman")
    except MISTAKES as mistake:
        sys.exit(f"Error: {explain(mistake)}")
