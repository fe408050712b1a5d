"""`roundsman vault`: the credentials with which a tenant's runs call servers."""

import getpass
import sys
from typing import Annotated

import typer
from pydantic import BaseModel, Field, ValidationError

from roundsman.core.errors import Rejected, in_one_line
from roundsman.core.views.display import timestamp
from roundsman.runtime.credentials import Credential, is_exposed, refresh_at_ms
from roundsman.runtime.settings import fleet_key
from roundsman.store.access.vault import Cipher
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.cli.options import AsJson
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import err, out, print_list

MAX_INPUT_BYTES = 200_000

app = typer.Typer(name="vault", help="Manage tenants' credentials.", rich_markup_mode=None)

Tenant = Annotated[str, typer.Argument(metavar="TENANT", help="Whose credential it is.")]
Server = Annotated[
    str,
    typer.Argument(
        metavar="SERVER", help="An MCP server's or a model's URL; an MCP command's name."
    ),
]


class _Secrets(BaseModel):
    """The secrets that `vault set` reads. Other fields are ignored, so a token response works."""

    access_token: str | None = None
    refresh_token: str | None = None
    client_secret: str | None = None
    expires_in: Annotated[float, Field(ge=0, le=1e10)] | None = None


@app.command("set")
def set_credential(
    tenant: Tenant,
    server: Server,
    token_url: Annotated[str | None, typer.Option(help="For OAuth: the token endpoint.")] = None,
    client_id: Annotated[str | None, typer.Option(help="For OAuth: the client's id.")] = None,
    resource: Annotated[
        str | None, typer.Option(help="For OAuth: the resource that the grant named.")
    ] = None,
    secret_in_body: Annotated[
        bool, typer.Option("--secret-in-body", help="For OAuth: send the client secret as a field.")
    ] = False,
    allow_http: Annotated[
        bool, typer.Option("--allow-http", help="Let it cross a network unencrypted.")
    ] = False,
) -> None:
    """Store a credential, read from standard input or a prompt.

    The input is a bearer token or an API key. For OAuth it is JSON with refresh_token, and any of
    access_token, expires_in and client_secret.
    """
    client = {"token_url": token_url, "client_id": client_id, "resource": resource}
    oauth = {name: value for name, value in client.items() if value is not None}
    try:
        given = _ask(oauth=bool(oauth)) if sys.stdin.isatty() else _read(oauth=bool(oauth))
        more = {"client_secret": given.client_secret, "secret_in_body": secret_in_body}
        tokens = given.model_dump(include={"access_token", "refresh_token"})
        credential = Credential.model_validate({**tokens, "oauth": oauth | more if oauth else None})
    except ValidationError as error:
        raise Rejected("invalid_credential", f"Bad credential: {in_one_line(error)}.") from None

    with open_session(create=True) as session:
        settings, now_ms = session.settings, session.store.clock.now_ms()
        due = {"refresh_at_ms": refresh_at_ms(now_ms, given.expires_in)}
        entry = Cipher(fleet_key(settings)).seal(
            tenant, server, credential.model_copy(update=due), now_ms
        )
        if not allow_http and any(map(is_exposed, filter(None, (server, token_url)))):
            message = "The credential would travel unencrypted: use https://, or pass --allow-http."
            raise Rejected("invalid_server", message)
        run_blocking(session.store.key_check.join(settings))
        run_blocking(session.store.vault.put(entry))
    out.line(f"Stored the credential of {entry.tenant} for {entry.server}.")
    if settings.redis_url and not settings.secret_key:
        err.line(f"No ROUNDSMAN_SECRET_KEY is set: workers must share {settings.home} to use it.")


@app.command("list")
def list_credentials(
    tenant: Annotated[str | None, typer.Argument(metavar="TENANT", help="Only theirs.")] = None,
    as_json: AsJson = False,
) -> None:
    """List credentials, without their secrets."""
    with open_session() as session:
        entries = run_blocking(session.store.vault.all(tenant))
    public = [entry.model_dump(exclude={"format", "sealed"}) for entry in entries]
    rows = [[e.tenant, e.kind, timestamp(e.updated_at), e.server] for e in entries]
    print_list(public, as_json, ["TENANT", "KIND", "UPDATED", "SERVER"], rows, "No credentials.")


@app.command()
def remove(tenant: Tenant, server: Server) -> None:
    """Remove a credential. No call that begins afterwards carries it."""
    with open_session() as session:
        run_blocking(session.store.vault.remove(tenant, server))
    out.line(f"Removed the credential of {tenant} for {server}.")


@app.command("change-key")
def change_key(
    lost: Annotated[
        bool, typer.Option("--lost", help="The old key is lost: give up all that it encrypted.")
    ] = False,
) -> None:
    """Make this process's ROUNDSMAN_SECRET_KEY the fleet's key.

    The old key is read from standard input or a prompt. Stop the workers first.
    """
    old_key = None
    if not lost:
        old_key = (getpass.getpass("Old key: ") if sys.stdin.isatty() else _input()).strip()
        if not old_key:
            raise Rejected("invalid_key", "Give the old key on standard input, or pass --lost.")
    with open_session(create=True) as session:
        if workers := run_blocking(session.store.fleet.stats()).workers:
            message = f"Stop the workers first, since they have the old key: {workers[0].worker}."
            raise Rejected("conflict", message)
        unreadable = run_blocking(session.store.key_check.change(session.settings, old_key))
    out.line("The fleet's key is changed. Start the workers with the new one.")
    for entry in unreadable:
        out.line(f"Set the credential of {entry.tenant} for {entry.server} again.")


def _input() -> str:
    return sys.stdin.buffer.read(MAX_INPUT_BYTES).decode("utf-8-sig", "replace").strip()


def _ask(*, oauth: bool) -> _Secrets:
    if not oauth:
        return _Secrets(access_token=getpass.getpass("Token: ").strip())
    return _Secrets(
        refresh_token=getpass.getpass("Refresh token: ").strip(),
        client_secret=getpass.getpass("Client secret (if any): ").strip() or None,
    )


def _read(*, oauth: bool) -> _Secrets:
    text = _input()
    if text.startswith("{"):
        return _Secrets.model_validate_json(text)
    return _Secrets(refresh_token=text) if oauth else _Secrets(access_token=text)
