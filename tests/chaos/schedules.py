"""Schedules that fire all through a storm, and the audit of the runs that they started."""

import math
import time
from collections import Counter
from datetime import datetime
from functools import cached_property

from roundsman import Agent, Say, Schedule, Scripted

TICKER = "ticker"
EVERY_S = 2
STEADY, PAUSED = f"{TICKER}:1", f"{TICKER}:paused"


def ticker(version):
    """The first schedule has no name, and its prompt changes with each deploy."""
    cron, terms = f"*/{EVERY_S} * * * * *", {"missed": "all", "overlap": "allow"}
    schedules = [Schedule(cron, version, **terms), Schedule(cron, version, name="paused", **terms)]
    return Agent(TICKER, model=Scripted([Say("Tick.")]), schedules=schedules)


class Firings:
    """Pauses one schedule before the first fault, and the other after the last."""

    def __init__(self, client):
        self._client, self._until_s = client, None
        self._since_s = client.pause_schedule(PAUSED).paused_at.timestamp()

    def stop(self):
        """False while a firing from before the first call of this is still to be made."""
        self._until_s = self._until_s or time.time()
        next_at = self._client.schedule(STEADY).next_at
        if has_caught_up := next_at is None or next_at.timestamp() > self._until_s:
            self._client.pause_schedule(STEADY)
        return has_caught_up

    @cached_property
    def runs(self):
        return self._client.runs(agent=TICKER, limit=10**9)

    def lost(self):
        first, fired = math.ceil(self._since_s / EVERY_S) * EVERY_S, self._fired()
        for at in range(first, math.ceil(self._until_s or time.time()), EVERY_S):
            if (STEADY, at) not in fired:
                yield f"{STEADY} started no run for {at}"
        for run in self.runs:
            if run.state != "end_turn":
                yield f"{run.id}, of a schedule, is {run.state}"

    def extra(self):
        for (id, at), count in self._fired().items():
            is_wanted = id == STEADY or (id == PAUSED and at <= self._since_s)
            if count > is_wanted:
                yield f"{id} started {count} runs for {at:.0f}, and not {is_wanted:d}"

    def _fired(self):
        return Counter(
            (run.tags["schedule"], datetime.fromisoformat(run.tags["scheduled_for"]).timestamp())
            for run in self.runs
        )
