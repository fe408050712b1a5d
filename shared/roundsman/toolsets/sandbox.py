"""The declaration of a sandbox, and the base class of sandbox drivers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Annotated

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool
from pydantic.dataclasses import dataclass

from roundsman.core.errors import RoundsmanError
from roundsman.runtime.credentials import is_exposed, parsed_url
from roundsman.toolsets.checks import CHECKED, Variable, path_as_text


def _absolute(path: Path) -> Path:
    if not path.is_absolute():
        raise ValueError("it must be an absolute path")
    return path


def _remote(url: str) -> str:
    if url.startswith("/"):
        return url
    if not url.lower().startswith("http") or parsed_url(url).query or is_exposed(url):
        raise ValueError("it must be an absolute path, or a URL on https or loopback with no query")
    return url


def _branch(name: str) -> str:
    has_bad_part = any(
        p in ("", "HEAD") or p[0] == "." or p.endswith(".lock") for p in name.split("/")
    )
    if has_bad_part or ".." in name or name.endswith(".") or name.startswith(("-", "refs/")):
        raise ValueError("that is not the name of a branch")
    return name


Branch = Annotated[str, Field(pattern=r"^[\w./+-]+$", max_length=200), AfterValidator(_branch)]
_Remote = Annotated[
    str, Field(pattern=r"^[^\x00-\x1f]+$"), AfterValidator(_remote), BeforeValidator(path_as_text)
]
Seconds = Annotated[float, Field(ge=0, le=1e9)]


@dataclass(frozen=True, kw_only=True, config=CHECKED)
class Resources:
    """The limits on each command, and what it may access."""

    timeout_s: Annotated[float, Field(gt=0, le=86_400)] = 120
    memory_mb: Annotated[int, Field(ge=32, le=10**9)] = 2048
    processes: Annotated[int, Field(ge=16, le=10**6)] = 256
    """The most processes and threads."""
    file_mb: Annotated[int, Field(ge=1, le=10**9)] = 1024
    output_bytes: Annotated[int, Field(ge=200, le=5_000_000)] = 30_000
    """How much of a command's output, or of a file, the model is shown at once."""
    network: StrictBool = False
    """Whether it has the host's whole network, loopback included."""
    read_only: tuple[Annotated[Path, AfterValidator(_absolute)], ...] = ()
    """More of the host's files to show, such as a toolchain."""
    env: dict[Variable, Annotated[str, Field(pattern=r"^[^\x00]*$")]] = Field(default_factory=dict)
    """Variables to set. The model can read them."""


@dataclass(frozen=True, config=CHECKED)
class Repository:
    """A Git repository to clone into the workspace. Its token stays on the host."""

    url: _Remote
    branch: Branch | None = Field(default=None, kw_only=True)
    """The branch to clone. By default, the remote's default branch."""
    token_env: Variable | None = Field(default=None, kw_only=True)
    vault: StrictBool = Field(default=False, kw_only=True)
    """Whether to use the token that the run's tenant has in the vault for this URL."""
    username: str = Field(default="x-access-token", kw_only=True, pattern=r"^[^:]+$")
    approval: StrictBool | Callable[..., object] = Field(default=True, kw_only=True)
    """Whether a push needs approval: a bool, or a function of `branch` and `commit`."""
    timeout_s: Annotated[float, Field(gt=0, le=86_400)] = Field(default=300, kw_only=True)
    """The timeout for a clone, a pull or a push."""

    def __post_init__(self) -> None:
        if self.token_env and self.vault:
            raise ValueError("give token_env or vault, not both")
        if (self.token_env or self.vault) and self.url.startswith("/"):
            raise ValueError("a path takes no token")


class SandboxUnavailable(RoundsmanError):
    """Raised by a driver that cannot work here, and has run nothing."""


class SandboxLost(RoundsmanError):
    """Raised by a driver when the sandbox is gone, with its files."""


class LimitReached(RoundsmanError):
    """A command was stopped. The message says why, for the model."""


class Driver(ABC):
    """The base class of what runs commands in one sandbox.

    Each call may come to a new instance, in any worker of one host.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        """A folder for the driver's own state. It is deleted after `destroy`."""

    @abstractmethod
    async def provision(self, resources: Resources) -> None:
        """Make an empty workspace."""

    @abstractmethod
    async def execute(
        self,
        command: str,
        resources: Resources,
        stdin: IO[bytes],
        output: Callable[[bytes], None],
    ) -> int:
        """Run a Bash command in the workspace, and return its exit code.

        `output` takes standard output and standard error as they come. If it raises, or the call
        is cancelled, the command must stop.
        """

    async def check(self, resources: Resources) -> None:
        """Raise `SandboxUnavailable` if it cannot work. A worker calls it at start-up."""
        return

    async def destroy(self) -> None:
        """Free what lies outside `folder`. It may be called twice, or after half a `provision`."""
        return


@dataclass(frozen=True, config=CHECKED)
class Sandbox:
    """A shell and files for each run, made on first use. A `name` is its tools' prefix."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")] | None = None
    resources: Resources = Field(default_factory=Resources, kw_only=True)
    repository: Repository | None = Field(default=None, kw_only=True)
    driver: type[Driver] | None = Field(default=None, kw_only=True)
    """The driver that runs commands. By default, bubblewrap."""
    keep_s: Seconds = Field(default=900, kw_only=True)
    """How long the sandbox is kept after its run ends, in case a message reopens the run."""
    host_grace_s: Seconds = Field(default=30, kw_only=True)
    """How long a run waits for a host that has no live worker, before the sandbox is lost."""
    lender: str | None = Field(default=None, kw_only=True)

    def lent_by(self, agent: str) -> "Sandbox":
        """A copy for a sub-agent's `tools`, which shares the sandbox of `agent`'s run above it."""
        return replace(self, lender=agent)
