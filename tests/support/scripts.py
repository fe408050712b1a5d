"""The store's Lua scripts, by name."""

from pathlib import Path

import roundsman.store

STORE = Path(roundsman.store.__file__).parent
SCRIPTS = sorted(
    str(path.relative_to(STORE).with_suffix(""))
    for path in STORE.rglob("*.lua")
    if path.read_text().startswith("#!lua")
)
