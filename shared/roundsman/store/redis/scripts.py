"""Loads a Lua script with the modules that it requires, and gives its reply a type."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, TypeAdapter, model_validator

from roundsman.core.values import FORMAT
from roundsman.store.keys import lua_table
from roundsman.store.redis.sockets import pairs

T = TypeVar("T")

_readers: dict[Any, TypeAdapter[Any]] = {}
_REQUIRE = re.compile(r"^local (\w+) = require\('([\w/]+)'\)$", re.MULTILINE)
_REQUIRE_IN_PLACE = re.compile(r"require\('([\w/]+)'\)")
_KEY = re.compile(r"(?<![\w.])key\.(\w+)")


Hash = Annotated[dict[str, str], BeforeValidator(pairs)]
"""A field of a `Reply` that holds what `HGETALL` returns."""


class Script(NamedTuple):
    source: str
    sha: str


class Reply(BaseModel):
    """A reply with named fields, which a script makes with `reply{...}`."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _from_pairs(cls, value: Any) -> Any:
        return pairs(value) if isinstance(value, list) else value


def lua_source(name: str) -> str:
    return (files("roundsman.store") / f"{name}.lua").read_text("utf-8")


@cache
def load_script(name: str, *, with_flags: bool) -> Script:
    """Redis has no `require`, so modules are inlined. fakeredis cannot read a script's flags."""
    modules: dict[str, str] = {}

    def as_expression(source: str) -> str:
        for local, module in _REQUIRE.findall(source):
            if module not in modules:
                modules[module] = f"local {local} = {as_expression(lua_source(module))}"
        return f"(function()\n{_REQUIRE.sub('', source)}\nend)()"

    def in_place(call: re.Match[str]) -> str:
        """A `require` within an expression costs nothing unless that is evaluated."""
        loaded = set(modules)
        module = as_expression(lua_source(call[1]))
        its_own = "\n".join(modules.pop(each) for each in list(modules) if each not in loaded)
        return f"(function()\n{its_own}\nreturn {module}\nend)()"

    flags, _, body = lua_source(name).partition("\n")
    main = f"return {{now, {_REQUIRE_IN_PLACE.sub(in_place, as_expression(body))}}}"
    code = "\n".join([lua_source("prelude"), *modules.values(), main])
    keys = lua_table(sorted(set(_KEY.findall(code))))  # the table is built anew in every call
    source = "\n".join([flags if with_flags else "", keys, f"local FORMAT = {FORMAT}", code])
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def read_reply(reply: type[T], value: Any) -> T:
    if reply not in _readers:
        # Lua's false arrives as None.
        flag = Annotated[bool, BeforeValidator(bool)]
        _readers[reply] = TypeAdapter(flag if reply is bool else reply)
    typed: T = _readers[reply].validate_python(value)
    return typed
