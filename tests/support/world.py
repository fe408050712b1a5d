"""The outside world of the test agents: a file that no crash of theirs can take back."""

import json
import os
import time
from pathlib import Path


class World:
    def __init__(self, folder):
        self.folder = Path(folder)
        self._path = self.folder / "world.jsonl"

    def record(self, what, run_id, **facts):
        origin = {"run_id": run_id, "pid": os.getpid(), "at": time.time()}
        line = json.dumps({"what": what, **origin, **facts})
        with self._path.open("ab", buffering=0) as file:
            file.write(f"{line}\n".encode())

    def seen(self, what, run_id=None):
        lines = self._path.read_text().split("\n")[:-1] if self._path.exists() else []
        facts = (json.loads(line) for line in lines)
        return [f for f in facts if f["what"] == what and run_id in (None, f["run_id"])]

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    def is_open(self, gate):
        return gate is None or (self.folder / f"gate-{gate}").exists()
