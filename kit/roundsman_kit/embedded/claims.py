"""Keeps a job away from workers that would run it with other code.

Any worker of an agent may take any of its rounds. So `run` and `up` each leave a claim in the
home, locked for as long as they serve, and compare it with the others before they begin.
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
from roundsman.store.redis.connection import finish
from roundsman.store.store import Store
from roundsman_kit.apps import user_files
from roundsman_kit.embedded.home import Home
from roundsman_kit.embedded.locks import locked, try_lock

LOOK_EVERY_S = 0.1


class Claim(Data):
    lasting: bool
    """True for `up`. A command that ends by itself is worth waiting for."""
    code: dict[str, str]
    """For each agent, a digest of its manifest, APP's source and the variables named there."""
    surroundings: str

    @classmethod
    def of(cls, manifests: Sequence[Manifest], *, lasting: bool) -> "Claim":
        source = sorted(file.read_text(errors="replace") for file in user_files())
        quoted = re.findall(r"""["'](\w+)["']""", "".join(source))
        named = {name: os.environ.get(name) for name in quoted}
        return cls(
            lasting=lasting,
            code={each.name: digest([each.model_dump(), source, named]) for each in manifests},
            surroundings=digest([os.path.realpath(os.curdir), dict(os.environ)]),
        )

    def must_wait_for(self, other: "Claim") -> bool:
        shared = self.code.keys() & other.code.keys()
        changed = [agent for agent in shared if self.code[agent] != other.code[agent]]
        if other.lasting and changed and not self.lasting:
            raise _served_otherwise(changed[0], "`roundsman up`")
        if other.lasting or not shared:
            return False
        return bool(changed) or (not self.lasting and self.surroundings != other.surroundings)


@contextmanager
def staked(claim: Claim, home: Home, tell: Callable[[str], None]) -> Iterator[None]:
    told = False
    while True:
        with locked(home.claims_lock):
            if not any(claim.must_wait_for(other) for other in _live_claims(home)):
                file = NamedTemporaryFile("w", dir=home.claims, delete=False)  # noqa: SIM115
                try_lock(file)
                print(claim.model_dump_json(), file=file, flush=True)
                break
        if not told:
            tell("Waiting for another command, which runs this agent with other code or settings.")
            told = True
        time.sleep(LOOK_EVERY_S)
    with file:
        yield


def check_other_workers(store: Store, manifests: Sequence[Manifest], lease_s: float) -> None:
    """Workers from elsewhere leave no claim, so their manifest is all there is to compare."""
    deadline = time.monotonic() + lease_s  # by then, one that is dead no longer counts
    for ours in manifests:
        while is_served(store, ours.name) and finish(store.fleet.manifest(ours.name)) != ours:
            if time.monotonic() > deadline:
                raise _served_otherwise(ours.name, "A worker")
            time.sleep(LOOK_EVERY_S)


def is_served(store: Store, agent: str) -> bool:
    """Whether a live worker offers the agent."""
    return any(agent in beat.agents for beat in finish(store.fleet.stats()).workers)


def _live_claims(home: Home) -> Iterator[Claim]:
    for path in home.claims.iterdir():
        with path.open() as file:
            if try_lock(file):
                path.unlink()
            else:
                yield Claim.model_validate_json(file.read())


def _served_otherwise(agent: str, by: str) -> SetupError:
    return SetupError(
        f"{by} is serving {agent} with other code or settings: restart it, "
        "or give this command its own ROUNDSMAN_PREFIX."
    )
