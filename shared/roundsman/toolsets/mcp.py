"""The declaration of an MCP server."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    model_validator,
)
from pydantic.dataclasses import dataclass
from typing_extensions import TypedDict

from roundsman.core.log.states import Effect
from roundsman.runtime.credentials import Url
from roundsman.toolsets.checks import CHECKED, Variable, path_as_text


def _split_command(command: Any) -> Any:
    if isinstance(command, str):
        return shlex.split(command)
    words = [command] if isinstance(command, Path) else command
    return list(map(path_as_text, words)) if isinstance(words, list | tuple) else words


_Command = Annotated[Sequence[str], Field(min_length=1), BeforeValidator(_split_command)]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]


class ToolRules(TypedDict, total=False):
    """The rules for one of a server's tools. Each means what it does in `@tool`."""

    effect: Effect
    approval: StrictBool | Callable[..., Any]
    timeout_s: PositiveFloat
    retries: NonNegativeInt
    max_calls: NonNegativeInt | None
    max_concurrency: Annotated[int, Field(ge=1, le=10_000)] | None
    cost_usd: Annotated[float, Field(ge=0, le=1e9)]
    polls: bool
    repeatable: bool


@dataclass(frozen=True, config=CHECKED)
class MCP:
    """An MCP server, at a `url` or started by a `command`. Its tool `find` is `NAME_find`.

    Its tools are "unsafe", unless `effect` or `rules` class them, or `trust_hints` lets the server.
    `allow` and `rules` go by the server's own names for its tools.
    """

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,32}$")]
    _: KW_ONLY
    url: Url | None = Field(default=None, repr=False)
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict, repr=False)
    command: _Command | None = Field(default=None, repr=False)
    env: dict[Variable, str] = Field(default_factory=dict, repr=False)
    cwd: Path | None = None
    credential_env: Variable | None = None
    """The variable in which a command is given the tenant's credential."""

    allow: Annotated[list[str], Field(min_length=1)] | None = None
    trust_hints: bool = False
    effect: Effect | None = None
    approval: StrictBool = False
    timeout_s: PositiveFloat = 60
    retries: NonNegativeInt = 2
    rules: dict[str, ToolRules] = Field(default_factory=dict)

    max_connections: PositiveInt | None = None
    idle_s: PositiveFloat = 120

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("pass either url= or command=")
        if self.url and (self.env or self.cwd or self.credential_env):
            raise ValueError("env, cwd and credential_env go with command=")
        if self.command and self.headers:
            raise ValueError("headers go with url=")
        if self.trust_hints and self.effect:
            raise ValueError("pass either effect= or trust_hints=")
        if self.allow and (unknown := sorted(self.rules.keys() - set(self.allow))):
            raise ValueError(f"rules names {unknown[0]}, which allow does not")
        return self
