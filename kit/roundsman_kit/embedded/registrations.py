"""Stops two commands from serving one agent with different code.

Any worker of an agent may take any of its rounds. So `run` and `up` each write a registration file
in the home, lock it for as long as they serve, and compare it with the others first.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

from roundsman.core.errors import SetupError
from roundsman.core.manifest import Manifest
from roundsman.core.values import Data, digest
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_kit.apps import user_files
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.locks import locked, try_lock

POLL_S = 0.1


class Registration(Data):
    """The agents that one command serves, and the code that it serves them with."""

    lasting: bool
    """True for `up`. A command that ends by itself is worth waiting for."""
    code: dict[str, str]
    """For each agent, a digest of its manifest, APP's source and the variables named there."""
    surroundings: str
    """A digest of the current folder and the environment."""

    @classmethod
    def of(cls, manifests: Sequence[Manifest], *, lasting: bool) -> "Registration":
        source = sorted(file.read_text(errors="replace") for file in user_files())
        quoted = re.findall(r"""["'](\w+)["']""", "".join(source))
        named = {name: os.environ.get(name) for name in quoted}
        return cls(
            lasting=lasting,
            code={each.name: digest([each.model_dump(), source, named]) for each in manifests},
            surroundings=digest([os.path.realpath(os.curdir), dict(os.environ)]),
        )

    def must_wait_for(self, other: "Registration") -> bool:
        """Whether the other command must end first. Raises if it conflicts and will not end."""
        shared = self.code.keys() & other.code.keys()
        changed = [agent for agent in shared if self.code[agent] != other.code[agent]]
        if other.lasting and changed and not self.lasting:
            raise _other_code_error(changed[0], "`roundsman up`")
        if other.lasting or not shared:
            return False
        return bool(changed) or (not self.lasting and self.surroundings != other.surroundings)


@contextmanager
def registered(
    registration: Registration, home: Home, tell: Callable[[str], None]
) -> Iterator[None]:
    """Wait until no other command conflicts, and then hold the registration."""
    told = False
    while True:
        with locked(home.registrations_lock):
            if not any(registration.must_wait_for(other) for other in _live_registrations(home)):
                file = NamedTemporaryFile("w", dir=home.registrations, delete=False)  # noqa: SIM115
                try_lock(file)
                print(registration.model_dump_json(), file=file, flush=True)
                break
        if not told:
            tell("Waiting for another command, which runs this agent with other code or settings.")
            told = True
        time.sleep(POLL_S)
    with file:
        yield


def check_other_workers(store: Store, manifests: Sequence[Manifest], lease_s: float) -> None:
    """Fail if a worker that was started elsewhere serves one of the agents with other code.

    Such a worker has no registration, so its manifest is all there is to compare.
    """
    deadline = time.monotonic() + lease_s  # by then, one that is dead no longer counts
    for ours in manifests:
        while is_served(store, ours.name) and run_blocking(store.fleet.manifest(ours.name)) != ours:
            if time.monotonic() > deadline:
                raise _other_code_error(ours.name, "A worker")
            time.sleep(POLL_S)


def is_served(store: Store, agent: str) -> bool:
    """Whether a live worker offers the agent."""
    return any(agent in beat.agents for beat in run_blocking(store.fleet.stats()).workers)


def _live_registrations(home: Home) -> Iterator[Registration]:
    """The registrations that are still locked. The others are deleted."""
    for path in home.registrations.iterdir():
        with path.open() as file:
            if try_lock(file):
                path.unlink()
            else:
                yield Registration.model_validate_json(file.read())


def _other_code_error(agent: str, by: str) -> SetupError:
    return SetupError(
        f"{by} is serving {agent} with other code or settings: restart it, "
        "or give this command its own ROUNDSMAN_PREFIX."
    )
