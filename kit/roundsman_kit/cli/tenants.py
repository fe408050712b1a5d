"""`roundsman tenant`."""

import typer

app = typer.Typer(name="tenant", help="Set and show tenants' caps.")
