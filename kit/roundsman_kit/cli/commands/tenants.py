"""`roundsman tenant`: each tenant's caps, and its use of them."""

from typing import Annotated, Any

import typer

from roundsman.core.views.display import usd
from roundsman.store.redis.connection import run_blocking
from roundsman.store.tenants import EVERY_TENANT, TenantInfo
from roundsman_kit.cli.options import AsJson
from roundsman_kit.cli.session import open_session
from roundsman_kit.cli.terminal import out, print_json, print_list

HEAD = ("TENANT", "SPENT", "HELD", "MONTHLY CAP", "RUNNING", "MAX", "QUEUED", "MAX")

app = typer.Typer(name="tenant", help="Set and show tenants' caps.", rich_markup_mode=None)

Name = Annotated[str, typer.Argument(metavar="TENANT", help="A tenant, or '*' for the default.")]
Monthly = Annotated[str | None, typer.Option(metavar="N", help="Most spend in a UTC month.")]
Running = Annotated[str | None, typer.Option(metavar="N", help="Most runs that run at once.")]
Queued = Annotated[str | None, typer.Option(metavar="N", help="Most runs that wait in the queue.")]


@app.command("set")
def set_caps(
    tenant: Name,
    monthly_usd: Monthly = None,
    max_running: Running = None,
    max_queued: Queued = None,
    as_json: AsJson = False,
) -> None:
    """Set some of a tenant's caps. N is a number, `none`, or `default` to follow '*'."""
    given = {"monthly_usd": monthly_usd, "max_running": max_running, "max_queued": max_queued}
    caps = {name: _read_cap(text) for name, text in given.items() if text is not None}
    if not caps:
        raise typer.BadParameter("give --monthly-usd, --max-running or --max-queued.")
    with open_session(create=True) as session:
        run_blocking(session.store.tenants.set(tenant, **caps))
        _show(run_blocking(session.store.tenants.info(tenant)), as_json)


@app.command()
def show(tenant: Name, as_json: AsJson = False) -> None:
    """Show the caps that apply to a tenant, and its use of them."""
    with open_session() as session:
        _show(run_blocking(session.store.tenants.info(tenant)), as_json)


@app.command("list")
def list_tenants(as_json: AsJson = False) -> None:
    """List the tenants that were given caps, or have usage this month."""
    with open_session() as session:
        tenants = run_blocking(session.store.tenants.all())
    print_list(tenants, as_json, HEAD, [_row(tenant) for tenant in tenants], "No tenants.")


def _read_cap(text: str) -> Any:
    """A number, or else the text itself, which the store validates."""
    try:
        return float(text)
    except ValueError:
        return text


def _show(tenant: TenantInfo, as_json: bool) -> None:
    if as_json:
        print_json(tenant)
    else:
        out.table([_row(tenant)], head=HEAD)


def _row(info: TenantInfo) -> list[str]:
    use = [usd(info.spent_usd), usd(info.held_usd), str(info.running), str(info.queued)]
    spent, held, running, queued = ["-"] * len(use) if info.tenant == EVERY_TENANT else use
    monthly = "none" if info.monthly_usd is None else usd(info.monthly_usd)
    max_running, max_queued = (
        "none" if cap is None else str(cap) for cap in (info.max_running, info.max_queued)
    )
    return [info.tenant, spent, held, monthly, running, max_running, queued, max_queued]
