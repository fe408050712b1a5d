"""The `Memory()` toolset. Its tools' docstrings and errors are sent to the model."""

import re
from typing import Annotated, Any

from pydantic import StringConstraints

from roundsman.authoring.tools import Tool, ToolError, tool
from roundsman.core.values import one_line
from roundsman.store.toolsets.notes import Note
from roundsman.toolsets import Memory
from roundsman_worker.tools.toolset import InternalToolContext

MAX_HITS = 10
EXCERPT_CHARS = 200

Title = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]


def memory_tools(memory: Memory, agent: str) -> list[Tool[..., Any]]:
    name = memory.name or agent

    @tool(effect="idempotent")
    async def memory_write(ctx: InternalToolContext, title: Title, text: str) -> str:
        """Keep a note for later jobs. It replaces any of the same title; empty text deletes."""
        if not text.strip():
            await ctx.store.notes.write(ctx.tenant, name, title, None)
            return "Deleted."
        if ctx.scrubber.json([title, text]) != [title, text]:
            raise ToolError("The note holds a secret, so it was not kept: leave the secret out.")
        note = Note(text=text, run_id=ctx.run_id, at_ms=ctx.store.clock.now_ms())
        bounds = {"max_notes": memory.max_notes, "max_bytes": memory.max_bytes}
        if not await ctx.store.notes.write(ctx.tenant, name, title, note, **bounds):
            room = f"{memory.max_notes} notes and {memory.max_bytes} bytes"
            raise ToolError(f"The memory has room for {room}: write less, or delete a note.")
        return "Kept."

    @tool(effect="read")
    async def memory_search(ctx: InternalToolContext, query: str = "") -> list[dict[str, str]]:
        """Find notes from earlier jobs by their words. With no query, list the newest."""
        notes, wanted = await ctx.store.notes.read(ctx.tenant, name), _words(query)
        hits = {title: _matches(wanted, f"{title} {note.text}") for title, note in notes.items()}
        found = [title for title in notes if hits[title] or not wanted]
        found.sort(key=lambda title: (-hits[title], -notes[title].at_ms, title))
        return [
            {"title": title, "start": one_line(notes[title].text, EXCERPT_CHARS)}
            for title in found[:MAX_HITS]
        ]

    @tool(effect="read")
    async def memory_read(ctx: InternalToolContext, title: Title) -> str:
        """Read a whole note."""
        if note := await ctx.store.notes.get(ctx.tenant, name, title):
            return note.text
        raise ToolError("No note has that title.")

    return [memory_write, memory_search, memory_read]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold())[:50])


def _matches(words: set[str], text: str) -> int:
    """Count the words found, as substrings, so stems and languages without spaces match too."""
    text = text.casefold()
    return sum(word in text for word in words)
