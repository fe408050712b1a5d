"""Northstar's two tools, `search` and `read_source`. Both only read."""

from typing import Any

from roundsman import ToolContext, tool
from roundsman_kit.northstar.rules import is_approved
from roundsman_kit.northstar.world import Competitor, Library


@tool(effect="read", retries=2, max_calls=7, cost_usd=0.25)
async def search(ctx: ToolContext, competitor: Competitor, query: str) -> dict[str, Any]:
    """Search the approved domains for sources on one competitor.

    Args:
        query: Words that include a topic: board, ratings or news.
    """
    library: Library = ctx.deps
    trouble = ctx.data.get("trouble") if isinstance(ctx.data, dict) else None
    on_file = [s for s in await library.sources_on(competitor, trouble) if is_approved(s.url)]
    hits = [
        {"url": s.url, "published": s.published, "excerpt": s.about(competitor)[0]}
        for s in on_file
        if s.topic in query.lower()
    ]
    if trouble == "indexing":  # each search finds one source more than the last
        hits = hits[: 1 + len(_results(ctx, "search"))]
    return {"hits": hits, "sources_on_file": len(on_file)}


@tool(effect="read", retries=2, max_calls=6)
async def read_source(ctx: ToolContext, url: str, citations: list[str]) -> dict[str, Any]:
    """Read a source, and cite it.

    Args:
        citations: Whole sentences of the source, each about one competitor.
    """
    # The citations need no code here: `coverage` checks them against what this returns.
    for page in _results(ctx, "read_source"):
        if page["url"] == url:
            return {**page, "from_ledger": True}
    library: Library = ctx.deps
    source = await library.fetch(url)
    return {"url": url, "published": source.published, "sentences": source.sentences}


def _results(ctx: ToolContext, tool_name: str) -> list[dict[str, Any]]:
    """The tool's earlier results, from the run's ledger, which outlives any worker."""
    return [a.result for a in ctx.actions if a.tool == tool_name and a.status == "succeeded"]
