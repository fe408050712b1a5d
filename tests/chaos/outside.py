"""What the outside world saw of each job: calls, effects, bills and a person's decisions."""

from tests.support.world import World


class Outside:
    """Each job has a record of its own, so that a look costs the same in a storm of any size."""

    def __init__(self, folder):
        self._folder = folder / "outside"

    def record(self, what, job, **facts):
        (self._folder / job).mkdir(parents=True, exist_ok=True)
        World(self._folder / job).record(what, None, **facts)

    def seen(self, what, job, **matching):
        """Oldest first."""
        facts = World(self._folder / job).seen(what)
        return [fact for fact in facts if matching.items() <= fact.items()]
