"""`roundsman vault`."""

import typer

app = typer.Typer(name="vault", help="Manage tenants' credentials.")
