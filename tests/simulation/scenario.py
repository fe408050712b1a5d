"""What a seed asks of the fleet, and the size of that fleet."""

from dataclasses import dataclass, field

from tests.simulation.agents import FORBIDDEN_USD, NEEDS_APPROVAL_USD, ROSTER, TOOLS


@dataclass(frozen=True)
class Order:
    """A call that the model will propose. No two share an item."""

    tool: str
    item: str
    usd: int = 1

    @property
    def arguments(self):
        return {"item": self.item, "usd": self.usd}


@dataclass(frozen=True)
class Job:
    name: str
    agent: str
    plan: list[list[Order]]
    """The calls of each turn."""
    limits: dict = field(default_factory=dict)
    submit_at_s: float = 0
    cancel_after_s: float | None = None

    @property
    def orders(self):
        return [order for turn in self.plan for order in turn]

    @property
    def data(self):
        return {"job": self.name, "items": [order.item for order in self.orders]}


@dataclass(frozen=True)
class Scenario:
    jobs: list[Job]
    worker_slots: list[int]
    dispatchers: int
    one_machine: bool

    @classmethod
    def draw(cls, dice):
        return cls(
            jobs=[_job(dice, f"job{n}") for n in range(dice.randint(1, 3))],
            worker_slots=[dice.randint(1, 3) for _ in range(dice.randint(2, 3))],
            dispatchers=dice.randint(1, 2),
            one_machine=dice.random() < 0.5,
        )


def _job(dice, name):
    plan = [
        [_order(dice, f"{name}/{turn}.{n}") for n in range(dice.choice((1, 1, 2, 3)))]
        for turn in range(dice.randint(1, 2))
    ]
    tight = {
        "max_cost_usd": (0.35, dice.randint(8, 30) / 1000),
        "max_seconds": (0.15, dice.randint(1, 40)),
        "max_rounds": (0.1, dice.randint(1, 2)),
    }
    return Job(
        name,
        agent=dice.choice(ROSTER).agent.name,
        plan=plan,
        limits={limit: total for limit, (chance, total) in tight.items() if dice.random() < chance},
        submit_at_s=dice.uniform(0, 3),
        cancel_after_s=dice.uniform(0, dice.choice((3, 30))) if dice.random() < 0.2 else None,
    )


def _order(dice, item):
    (usd,) = dice.choices((1, NEEDS_APPROVAL_USD, FORBIDDEN_USD), weights=(84, 13, 3))
    return Order(dice.choice(TOOLS).name, item, usd)
