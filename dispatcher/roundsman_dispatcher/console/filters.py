"""The fields `tenant` and `agent`, on every page that filters by them.

`read_filters` runs before such a page. It puts the stored name in place of what was typed, so the
page sees "acme" for "Acme ". It also gathers the values that layout.html offers, which a field
takes up with `list="tenants"` or `list="agents"`.
"""

from collections.abc import Iterable

from fastapi import HTTPException, Request

from roundsman.store.texts import folded
from roundsman_dispatcher.console.context import PageContext, SignedIn, UnknownName
from roundsman_dispatcher.console.rendering import ROOT, url
from roundsman_dispatcher.console.returning import keep_draft, page_address

MAX_SUGGESTED = 200
MAX_TENANTS_COMPARED = 50_000
MAX_NAME_CHARS = 1000
SIMILAR_SHOWN = 8
RECENT_RUNS = 100


class Moved(Exception):
    """The page is at another address, which has its filters as they are stored."""

    def __init__(self, address: str) -> None:
        self.address = address


async def read_filters(request: Request, ctx: SignedIn) -> None:
    path, is_form = request.url.path.removeprefix(ROOT), request.method == "POST"
    if is_form and ctx.form.get("verb") == "filter":
        # Its page would show typed text at the form's address, which has no filters.
        first_page = page_address(ctx.here, cursor="")
        if address := await keep_draft(request, first_page, ctx.draft):
            raise Moved(ROOT + address)
    given = ctx.form if is_form else dict(request.query_params)
    typed = {field: given[field] for field in ("tenant", "agent") if given.get(field)}
    agents = await ctx.store.lists.names.agents(ctx.token.tenant)
    for field, name in typed.items():
        if len(name) > MAX_NAME_CHARS:
            raise HTTPException(422, f"A filter may have at most {MAX_NAME_CHARS} characters.")
        known = agents if field == "agent" else await tenants_like(ctx, name)
        meant = meant_by(name, known)
        given[field] = meant[0] if len(meant) == 1 else name.strip()
        if len(meant) != 1 and given[field] and not is_form:
            similar = (meant or _containing(name, known))[:SIMILAR_SHOWN]
            links = {each: url(path, **given | {field: each, "cursor": ""}) for each in similar}
            ctx.unknown_names.append(UnknownName(field, given[field], links))
    if not is_form and any(given[field] != name for field, name in typed.items()):
        raise Moved(url(path, **given))
    ctx.suggestions |= {"agents": agents, "tenants": await _suggested_tenants(ctx)}


def meant_by(typed: str, names: list[str]) -> list[str]:
    """The name that is spelt so, or else all that differ from it only by case or spacing."""
    for spelling in (typed, typed.strip()):
        if spelling in names:
            return [spelling]
    wanted = folded(typed)
    return [name for name in names if wanted and folded(name) == wanted]


async def tenants_like(ctx: PageContext, typed: str) -> list[str]:
    """The tenants that the token sees and that may be meant."""
    if ctx.token.tenant is not None:
        return [ctx.token.tenant]
    names = ctx.store.lists.names
    if await names.has_runs(typed):
        return [typed]
    found = await names.tenants(MAX_TENANTS_COMPARED)
    # The names leave out a tenant whose runs are all in format 1, and have not been packed.
    usual = [each for each in {typed.strip(), folded(typed)} if await names.has_runs(each)]
    return await ctx.store.offload(lambda: _containing(typed, {*found, *usual}))


def _containing(typed: str, names: Iterable[str]) -> list[str]:
    wanted = folded(typed)
    return sorted(name for name in names if wanted in folded(name))


async def _suggested_tenants(ctx: PageContext) -> list[str]:
    """All of them. Where they are too many, those of the latest runs."""
    if not ctx.sees_fleet:
        return []
    tenants = await ctx.store.lists.names.tenants(MAX_SUGGESTED + 1)
    if len(tenants) <= MAX_SUGGESTED:
        return tenants
    return sorted({run.tenant for run in (await ctx.store.lists.runs(limit=RECENT_RUNS)).items})
