"""`roundsman token`: the bearer tokens of the HTTP API and the console."""

from typing import Annotated

import typer

from roundsman.core.views.display import timestamp
from roundsman.store.access.run_tokens import DEFAULT_TTL_S
from roundsman.store.access.tokens import Role
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.cli.options import AsJson, RunId
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import out, print_list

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
        print(run_blocking(session.store.tokens.create(name, role, tenant)), flush=True)


@app.command("run")
def for_run(
    run_id: RunId,
    ttl_s: Annotated[float, typer.Option(help="For how many seconds it is valid.")] = DEFAULT_TTL_S,
) -> None:
    """Print a token with which a web page can follow, message and answer one run."""
    with open_session() as session:
        print(session.run(run_id).token(ttl_s), flush=True)


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """List tokens by name."""
    with open_session() as session:
        tokens = run_blocking(session.store.tokens.all())
    public = [token.model_dump(exclude={"format", "hash"}) for token in tokens]
    rows = [[t.name, t.role, timestamp(t.created_at), t.tenant or "(all)"] for t in tokens]
    print_list(public, as_json, ["NAME", "ROLE", "CREATED", "TENANT"], rows, "No tokens.")


@app.command()
def revoke(name: Name) -> None:
    """Revoke a token, which also ends its open streams and its console sessions."""
    with open_session() as session:
        run_blocking(session.store.tokens.revoke(name))
    out.line(f"Revoked {name}.")
