"""Loads the Lua files, each with the key table and the shared functions before it."""

import hashlib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from roundsman.core.values import FORMAT
from roundsman.store.keys import lua_table


@dataclass(frozen=True)
class Script:
    source: str
    sha: str


@cache
def script(name: str, *, with_flags: bool) -> Script:
    """A file's first line holds its flags, which fakeredis cannot read."""
    folder = files(__package__) / "lua"
    flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
    shared = (folder / "_shared.lua").read_text("utf-8")
    constants = f"{lua_table()} local FORMAT = {FORMAT}"
    source = "\n".join([flags if with_flags else "", constants, shared, body])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
