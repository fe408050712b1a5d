"""Checks that an extra is installed, and otherwise names the line that installs it.

What each extra holds is read from the installed package, so pyproject.toml alone says it.
"""

import json
import re
import shlex
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from roundsman.core.errors import SetupError

PROJECT = "roundsman"
MOST_NAMED = 3

_REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)(?P<bounds>[^;]*>=.*);.*extra == .(?P<extra>[\w-]+)")
_BOUND = re.compile(r"(>=|<)([\d.]+)")


class MissingExtra(SetupError):
    """A command or a feature needs packages that are not installed, or are of another version."""


def require(extra: str, user: str, *, install: str | None = None, otherwise: str = "") -> None:
    """Raise `MissingExtra` unless the extra's packages are there. `user` is what needs them.

    `install` is a larger extra to advise in its place, and `otherwise` is a way to do without.
    """
    if not (lacking := _lacking(extra)):
        return
    named = ", ".join(lacking[:MOST_NAMED])
    if len(lacking) > MOST_NAMED:
        named += f" and {len(lacking) - MOST_NAMED} more"
    advice = f"Either {otherwise}, or run" if otherwise else "Run"
    raise MissingExtra(f"{user} needs {named}. {advice}: {install_line(install or extra)}")


def install_line(extra: str) -> str:
    """The command that adds an extra from where this copy came, since PyPI does not have it."""
    project = metadata.distribution(PROJECT)
    origin = json.loads(project.read_text("direct_url.json") or "{}")  # see PEP 610
    url, wanted = origin.get("url", ""), f"{PROJECT}[{extra}]"
    folder = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    path = unquote(urlsplit(url).path) if url.startswith("file:") else None
    if not url or (path and not Path(path).exists()):
        target = [f"{wanted}=={project.version}"]  # pip takes the copy that is installed
    elif vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # pip 23 refuses one with no host
        target = [f"{wanted} @ {vcs['vcs']}+{url}@{vcs['commit_id']}{folder}"]
    elif origin.get("dir_info", {}).get("editable"):
        target = ["-e", f"{path}[{extra}]"]
    else:
        target = [f"{wanted} @ {url}{folder}"]
    uses_uv = (project.read_text("INSTALLER") or "").strip() == "uv"  # its venvs have no pip
    return f"{'uv pip' if uses_uv else 'pip'} install {shlex.join(target)}"


@cache
def _lacking(extra: str) -> list[str]:
    """The extra's packages that are too old or too new, and then those that are not installed."""
    unfit, absent = [], []
    for name, bounds in _bounds(extra).items():
        try:
            version = metadata.version(name)
        except metadata.PackageNotFoundError:
            absent.append(name)
            continue
        for sign, bound in _BOUND.findall(bounds):
            if (_numbers(version) < _numbers(bound)) != (sign == "<"):
                unfit.append(f"{name}{sign}{bound} (not {version})")
    return unfit + absent


def _bounds(extra: str) -> dict[str, str]:
    lines: list[str] = []
    with suppress(metadata.PackageNotFoundError):  # the source is on the path, but not installed
        lines = metadata.requires(PROJECT) or []
    matches = filter(None, map(_REQUIREMENT.match, lines))
    return {each["name"]: each["bounds"] for each in matches if each["extra"] == extra}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
