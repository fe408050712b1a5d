"""Northstar, the reference job: read-only research on four made-up competitors.

It needs no key and no network, and uses only what `roundsman` exports. `agent.py` is the place to
start reading. `CASES` holds a job for each way in which it can end.
"""

from roundsman_kit.northstar.agent import northstar
from roundsman_kit.northstar.cases import CASES, Case

__all__ = ["CASES", "Case", "northstar"]
