"""`roundsman token`: the bearer tokens of the HTTP API and the console."""

from typing import Annotated

import typer

from roundsman.store.access.tokens import Role
from roundsman.store.redis.connection import finish
from roundsman_kit.cli.options import AsJson
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import err, out, print_json
from roundsman_kit.cli.wording import moment

app = typer.Typer(name="token", help="Create, list and revoke tokens.", rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose token it is.")]


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(help="What it may do.")],
    tenant: Annotated[str | None, typer.Option(help="The only tenant that it sees.")] = None,
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    with open_session(create=True) as session:
        print(finish(session.store.tokens.create(name, role, tenant)), flush=True)


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List tokens by name."""
    with open_session() as session:
        tokens = finish(session.store.tokens.all())
    if as_json:
        print_json([token.model_dump(exclude={"format", "hash"}) for token in tokens])
    elif tokens:
        rows = [[t.name, t.role, moment(t.created_at), t.tenant or "(all)"] for t in tokens]
        out.table(rows, head=["NAME", "ROLE", "CREATED", "TENANT"])
    else:
        err.line("No tokens.")


@app.command()
def revoke(name: Name) -> None:
    """End a token, with its open streams and its console sessions."""
    with open_session() as session:
        finish(session.store.tokens.revoke(name))
    out.line(f"Revoked {name}.")
