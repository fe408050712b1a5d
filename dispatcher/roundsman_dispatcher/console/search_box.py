"""Works out what the words in the search box stand for: an id, tags, a tenant or text."""

import re
from contextlib import suppress
from dataclasses import replace

from roundsman.core.errors import Rejected
from roundsman.core.tags import MAX_TAGS
from roundsman.store.lists import Query
from roundsman.store.lists.search import Search, checked_text
from roundsman_dispatcher.console.context import PageContext
from roundsman_dispatcher.console.filters import meant_by, tenants_like

_ID = re.compile(
    r"(?:\S*/)?(?P<id>(?:run|batch)_[0-9a-f]{6,40}(?P<packet>-p[0-9]{1,9})?)([?#]\S*)?"
)
_AROUND_AN_ID = " \t\"'`<>()[].,;"


def id_in(words: str) -> re.Match[str] | None:
    """An id as it is pasted: alone, in punctuation, or at the end of a link."""
    return _ID.fullmatch(words.strip(_AROUND_AN_ID).lower())


async def page_of_id(ctx: PageContext, words: str) -> str | None:
    """The path of the run, packet or batch that the words name, if the token may see it."""
    if not (match := id_in(words)):
        return None
    with suppress(Rejected):
        if (id := match["id"]).startswith("batch_"):
            return f"/batches/{(await ctx.batch(id)).id}"
        if match["packet"]:
            await ctx.packet(id)
            return f"/packets/{id}"
        return f"/runs/{(await ctx.header(id)).id}"
    return None


async def queries_for(ctx: PageContext, words: str, base: Query) -> list[Query]:
    """The ways to read the words, each within `base`. A run that matches any of them is shown."""
    if not words:
        return [base]
    text = checked_text(words)
    if len(words) > 2 and words[0] == words[-1] == '"':
        return [_narrowed(base, {}, checked_text(words[1:-1]))]
    tags, rest = await _split(ctx, words, base)
    if tags:
        return [_narrowed(base, tags, checked_text(rest) if rest else None)]
    queries = [_narrowed(base, {}, text)]
    queries += [_narrowed(base, dict([tag])) for tag in await _tags_with(ctx, words, base)]
    if base.tenant is None:
        tenants = meant_by(words, await tenants_like(ctx, words))
        queries += [replace(base, tenant=tenant) for tenant in tenants]
    return queries


async def _split(ctx: PageContext, words: str, base: Query) -> tuple[dict[str, str], str]:
    """The tags among the words, and the other words. `10:30` is a tag only if a run has it."""
    if whole := await _as_tag(ctx, words, base):  # a tag may have spaces
        return dict([whole]), ""
    tags: dict[str, str] = {}
    rest = words.split()
    for word in [word for word in rest if ":" in word and word != words][:MAX_TAGS]:
        if (tag := await _as_tag(ctx, word, base)) and tag[0] not in tags:
            tags[tag[0]] = tag[1]
            rest.remove(word)
    return tags, " ".join(rest)


async def _as_tag(ctx: PageContext, word: str, base: Query) -> tuple[str, str] | None:
    name, colon, value = word.partition(":")
    if not colon:
        return None
    if await _is_in_use(ctx, (name, value), base):
        return name, value
    alike = await _tags_with(ctx, value.strip(), base)
    return next((tag for tag in alike if meant_by(name, [tag[0]])), None)


async def _tags_with(ctx: PageContext, value: str, base: Query) -> list[tuple[str, str]]:
    spellings = list(dict.fromkeys([value, value.lower(), value.upper()]))
    tags = await ctx.store.lists.names.tags_with(spellings)
    return [tag for tag in tags if await _is_in_use(ctx, tag, base)][:MAX_TAGS]


async def _is_in_use(ctx: PageContext, tag: tuple[str, str], base: Query) -> bool:
    """Whether a run of the tenant has it. The page must not show that another tenant's has."""
    name, value = tag
    if base.search.tags.get(name, value) != value:
        return False
    page = await ctx.store.lists.runs(tenant=base.tenant, search=Search({name: value}), limit=1)
    return bool(page.items)


def _narrowed(base: Query, tags: dict[str, str], text: str | None = None) -> Query:
    return replace(base, search=replace(base.search, tags=base.search.tags | tags, text=text))
