"""The key under which the fleet encrypts what it must store and may not show."""

import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from roundsman.core.errors import SetupError
from roundsman.settings import Settings


def fleet_key(settings: Settings) -> str:
    """With no key set, the processes that share a home share one that is kept there."""
    if settings.secret_key:
        return settings.secret_key
    path = settings.home.expanduser() / "secret.key"
    try:
        _create_once(path)
        return path.read_text().strip()
    except OSError as error:
        raise SetupError(
            f"The key that encrypts secrets cannot be kept in {path} ({error.strerror}): "
            "set ROUNDSMAN_SECRET_KEY."
        ) from None


def _create_once(path: Path) -> None:
    if path.exists():
        return
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(), file=draft, flush=True)
        path.hardlink_to(draft.name)  # atomic, so processes that start together agree
