"""Loads the Lua files, each with the key table and the shared functions before it."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from roundsman.core.values import FORMAT
from roundsman.store.keys import lua_table

_USES = re.compile(r"^-- Uses (\w+)\.lua\.$", re.MULTILINE)
_KEY = re.compile(r"\bkey\.(\w+)")


@dataclass(frozen=True)
class Script:
    source: str
    sha: str


@cache
def script(name: str, *, with_flags: bool) -> Script:
    """A file's first line holds its flags, which fakeredis cannot read."""
    folder = files(__package__) / "lua"
    flags, _, body = (folder / f"{name}.lua").read_text("utf-8").partition("\n")
    used = ["_shared", *_USES.findall(body)]
    shared = "\n".join((folder / f"{part}.lua").read_text("utf-8") for part in used)
    keys = sorted(set(_KEY.findall(shared + body)))  # the table is built anew in every call
    constants = f"{lua_table(keys)} local FORMAT = {FORMAT}"
    source = "\n".join([flags if with_flags else "", constants, shared, body])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
