"""An agent that answers a question about the files of a folder.

    export OPENAI_API_KEY=...
    roundsman run examples/files.py files "How much may a hotel cost?"

FILES_FOLDER       the folder; by default the handbook beside this file
FILES_MODEL        openai:NAME, openai-chat:NAME or anthropic:NAME
FILES_BASE_URL     your own server, which is taken to cost nothing
FILES_WINDOW       that server's context window, in tokens; by default 4096
FILES_TEMPERATURE  0 keeps a small model on track; many hosted models refuse any value
"""

import heapq
import os
import re
import textwrap
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path

from roundsman import Agent, Limits, Model, Price, SetupError, ToolError, tool

FOLDER = Path(os.environ.get("FILES_FOLDER") or Path(__file__).with_name("handbook")).resolve()
MAX_HITS = 5
MAX_NAMES = 50
MAX_LINE_CHARS = 300
MAX_READ_CHARS = 4000
MAX_SEARCHED_CHARS = 1_000_000

if not FOLDER.is_dir():
    raise SetupError(f"FILES_FOLDER is {FOLDER}, which is not a folder.")


@tool(effect="read")
def search(query: str) -> str:
    """Search the user's files for the answer to any question.

    Args:
        query: Words from the question.
    """
    wanted = stems(query)
    scored = ((len(wanted & stems(line)), line) for line in all_lines())
    best = heapq.nlargest(MAX_HITS, scored, key=itemgetter(0))
    found = [line for score, line in best if score]
    return "\n".join(found) or f"Nothing matches. The files are: {some_names()}"


@tool(effect="read")
def read_file(name: str) -> str:
    """Read a file that search has named."""
    if not is_visible(FOLDER / name):
        raise ToolError(f"There is no such file. The files are: {some_names()}")
    if (text := text_of(name)) is None:
        raise ToolError(f"{name} cannot be read as UTF-8 text.")
    if len(text) > MAX_READ_CHARS:
        return f"{text[:MAX_READ_CHARS]}\n[cut: use search to find the rest]"
    return text


def stems(text: str) -> set[str]:
    """The starts of its words, so that "approves" finds "approve"."""
    return {word[:5] for word in re.findall(r"\w{2,}", text.casefold())}


def all_lines() -> Iterator[str]:
    for name in visible_files():
        for line in (text_of(name) or "").splitlines():
            for piece in textwrap.wrap(line, MAX_LINE_CHARS):
                yield f"{name}: {piece}"


def text_of(name: str) -> str | None:
    """The start of a file, or None if it is not text."""
    try:
        with (FOLDER / name).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_SEARCHED_CHARS)
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else text


def some_names() -> str:
    return ", ".join(islice(visible_files(), MAX_NAMES))


def visible_files() -> Iterator[str]:
    for parent, folders, names in os.walk(FOLDER):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(parent, name) for name in sorted(names))
        yield from (str(path.relative_to(FOLDER)) for path in paths if is_visible(path))


def is_visible(path: Path) -> bool:
    """Whether it is a file in the folder, and not hidden, both as named and once links resolve."""
    try:
        inside = path.relative_to(FOLDER).parts + path.resolve().relative_to(FOLDER).parts
        return path.is_file() and not any(part.startswith(".") for part in inside)
    except (OSError, RuntimeError, ValueError):  # outside, a loop of links, or no valid name
        return False


def chosen_model() -> Model:
    spec = os.environ.get("FILES_MODEL") or "openai:gpt-6.2-sol"
    temperature = os.environ.get("FILES_TEMPERATURE")
    options = {"extra_body": {"temperature": float(temperature)}} if temperature else {}
    if base_url := os.environ.get("FILES_BASE_URL"):
        return Model(
            spec,
            base_url=base_url,
            price=Price(input=0, output=0),
            context_window=int(os.environ.get("FILES_WINDOW") or 4096),
            options=options,
        )
    return Model(spec, options=options)


files = Agent(
    "files",
    model=chosen_model(),
    instructions=(
        "The answer to every question is in the user's files. Always call search first. "
        "Then answer in one sentence, from what you found."
    ),
    tools=[search, read_file],
    limits=Limits(max_rounds=10, max_cost_usd=0.5),
)
