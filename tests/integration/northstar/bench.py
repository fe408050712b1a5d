"""Northstar with its real limits, watched from outside: at the model and at the library."""

from roundsman import Say, Scripted
from roundsman_kit.northstar import CASES, northstar
from roundsman_kit.northstar.scripts import next_step
from roundsman_kit.northstar.world import Library
from roundsman_kit.testing import TestFleet

CASE = {case.name: case for case in CASES}


class WatchedLibrary(Library):
    def __init__(self):
        self.searched = []
        self.fetched = []
        self.fixed = False
        self.on_search = lambda competitor: None

    async def sources_on(self, competitor, trouble=None):
        self.searched.append(competitor)
        self.on_search(competitor)
        return await super().sources_on(competitor, None if self.fixed else trouble)

    async def fetch(self, url):
        self.fetched.append(url)
        return await super().fetch(url)


class Bench:
    def __init__(self):
        self.library = WatchedLibrary()
        self.model_calls = 0
        self._model = next_step
        self.fleet = TestFleet(northstar, model=Scripted(self._ask), deps=self.library)

    def play(self, name):
        case = CASE[name]
        return self.fleet.run(case.prompt, data=case.data, limits=case.limits)

    def follow(self, *steps):
        """Run with a model that takes these steps, and then claims to be done."""
        rest = iter(steps)
        self._model = lambda run: next(rest, Say("Everything is done."))
        return self.fleet.run("Research the competitors.")

    def spend_seconds_on(self, slow_competitor, seconds):
        def take_time(competitor):
            if competitor == slow_competitor:
                self.fleet.advance(seconds)

        self.library.on_search = take_time

    def endings_of(self, packet):
        events = self.fleet.client.run(packet.run_id).events()
        return [event.data["reason"] for event in events if event.type == "done"]

    def _ask(self, run):
        self.model_calls += 1
        return self._model(run)
