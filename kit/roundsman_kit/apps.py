"""Loads APP, the file or module that declares agents."""

import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import ValidationError

import roundsman
from roundsman import Agent, RoundsmanError, SetupError, Tool
from roundsman_kit.errors import explain

_LIBRARIES = (
    *(sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")),
    *(str(Path(file).parent) + "/" for file in (__file__, roundsman.__file__)),
    "<",  # frozen and generated code
)


def load_agents(app: str, only: str | None = None) -> list[Agent]:
    """Return every `Agent` at the top level of APP, or only the one that is named."""
    agents: dict[str, Agent] = {}
    for value in vars(_import(app)).values():
        if isinstance(value, Agent) and agents.setdefault(value.name, value) is not value:
            raise SetupError(f"{app} has two agents named {value.name}.")
    if not agents:
        raise SetupError(f"{app} has no Agent at its top level.")
    if only is not None and only not in agents:
        raise SetupError(f"{app} has no agent named {only!r}. It has: {', '.join(agents)}.")
    return [agent for name, agent in agents.items() if only in (None, name)]


def load_checks(source: str) -> list[Callable[..., Any]]:
    """Return the functions that a file or module defines, and whose names start with `check_`."""
    module = _import(source)
    checks: list[Callable[..., Any]] = []
    for name, value in vars(module).items():
        if not (name.startswith("check_") and callable(value)) or isinstance(value, Tool):
            continue
        home = getattr(value, "__module__", None) or ""
        if inspect.isfunction(value) and home == module.__name__:
            checks.append(value)
        elif not (inspect.isroutine(value) and home.partition(".")[0] in sys.stdlib_module_names):
            # Calling it might make a write, and leaving it out might let a regression pass.
            raise SetupError(
                f"{name} is not a function that {source} defines. "
                "Give it another name there, and call it from one that is."
            )
    if not checks:
        raise SetupError(f"{source} defines no function whose name starts with check_.")
    return checks


def user_files() -> list[Path]:
    """The source files of the imported modules that are the user's own, not a library's."""
    files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    own = {Path(file) for file in files if isinstance(file, str) and _is_users(file)}
    return sorted(file for file in own if file.is_file())


def _import(app: str) -> ModuleType:
    path = Path(app)
    is_file = path.suffix == ".py" or path.is_file()
    is_module = not is_file and all(part.isidentifier() for part in app.split("."))
    not_found = SetupError(f"There is no file or module {app!r}.")
    if not (is_module or path.is_file()):
        raise not_found
    sys.path.insert(0, str(Path.cwd()))
    if is_file:
        sys.path.insert(0, str(path.resolve().parent))
    try:
        with _django_set_up():
            return importlib.import_module(app) if is_module else _import_file(path.resolve())
    except (Exception, SystemExit) as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if is_module and f"{app}.".startswith(f"{missing}."):
            raise not_found from None
        raise SetupError(f"{_user_line(error) or app}: {_cause(error)}") from None


@contextmanager
def _django_set_up() -> Iterator[None]:
    """Set Django up as Celery does, if its settings are named, so that APP can import models."""
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        import django  # type: ignore[import-untyped]

        django.setup()
    yield
    if django_db := sys.modules.get("django.db"):
        with suppress(Exception):  # it has no settings, and so no connections
            django_db.connections.close_all()


def _import_file(path: Path) -> ModuleType:
    # Under its own name, so that a sibling which imports it gets this copy, unless that name
    # belongs to another module.
    name = path.stem.replace(".", "_")
    if name in sys.modules or name in sys.stdlib_module_names:
        name = f"roundsman_app_{name}"
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # Cached bytecode would hide an edit that was made within the same second.
    exec(loader.source_to_code(path.read_bytes(), path), vars(module))
    return module


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES)


def _user_line(error: BaseException) -> str | None:
    """The file and line of the user's own code that the error last passed through."""
    locations = [
        (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
    ]
    if isinstance(error, SyntaxError) and error.filename:
        locations.append((error.filename, error.lineno))
    return next((f"{file}:{line}" for file, line in reversed(locations) if _is_users(file)), None)


def _cause(error: BaseException) -> str:
    match error:
        case RoundsmanError() | ValidationError():
            return explain(error)
        case SyntaxError():
            return f"{type(error).__name__}: {error.msg}"
        case ImportError(name=str(name)) if file := _namesake(top := name.partition(".")[0]):
            return f"{file} hides the installed package {top}. Rename it."
    return f"{type(error).__name__}: {error}"


def _namesake(package: str) -> str | None:
    """The user's file that was imported in place of a package, as agents.py is for OpenAI's SDK."""
    file: str | None = getattr(sys.modules.get(package), "__file__", None)
    is_installed = Path(sysconfig.get_path("purelib"), package, "__init__.py").is_file()
    return file if file and is_installed and _is_users(file) else None
