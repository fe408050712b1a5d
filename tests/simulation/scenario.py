"""What a seed asks of the fleet, and the size of that fleet."""

from dataclasses import dataclass, field, replace
from random import Random

from tests.simulation import agents
from tests.simulation.timeline import DAY_S
from tests.simulation.vendor import WAITS

TENANTS = ("acme", "globex")
MOST_ROWS = 4
LATE_STARTS = 0.2
"""The share of jobs that have a `start_at`."""
GUESTS = 0.4
"""The share of the talker's jobs that go to its twin in a framework."""


@dataclass(frozen=True)
class Order:
    """A call that the model will propose. No two share an item."""

    tool: str
    item: str
    usd: int = 1
    child: "Job | None" = None
    """The plan of the sub-agent that this calls. Its name is the item."""
    prefers_new_tool: bool = False

    @property
    def arguments(self):
        return {"task": self.item} if self.child else {"item": self.item, "usd": self.usd}


@dataclass(frozen=True)
class Job:
    name: str
    """A path: it begins with its parent's name, as each of its items begins with its own."""
    agent: str
    plan: list[list[Order]]
    """The calls of each turn."""
    limits: dict = field(default_factory=dict)
    tenant: str = TENANTS[0]
    priority: int = 0
    submit_at_s: float = 0
    start_at_s: int | None = None
    """From the beginning of the seed, so it may be past when the job is submitted."""
    cancel_after_s: float | None = None
    messages: dict[str, float] = field(default_factory=dict)
    """Each text, and the pause before it is sent."""
    in_batch: bool = False

    @property
    def orders(self):
        return [order for turn in self.plan for order in turn]

    @property
    def data(self):
        return {"items": [order.item for order in self.orders]}

    @property
    def tree(self):
        """This job, and all those below it."""
        return [self, *(job for order in self.orders if order.child for job in order.child.tree)]

    def includes(self, name):
        return f"{name}/".startswith(f"{self.name}/")


@dataclass(frozen=True)
class Batch:
    """The terms of the jobs that are `in_batch`."""

    max_cost_usd: float
    cancel_after_s: float | None


@dataclass(frozen=True)
class Scenario:
    jobs: list[Job]
    caps: dict[str, dict]
    """By tenant."""
    worker_slots: list[int]
    far_slots: list[int]
    dispatchers: int
    one_machine: bool
    month_left_s: float
    deploy_at_s: list[float]
    """When each worker in turn is replaced by the new version, if there is a deploy."""
    batch: Batch | None = None

    @classmethod
    def draw(cls, dice):
        jobs = [_root(dice, f"job{n}") for n in range(dice.choice((1, 1, 2, 2, 3)))]
        batch = _batch(dice) if dice.random() < 0.15 else None
        jobs += _rows(dice) if batch else []
        far = {tool.name for tool in agents.FAR_TOOLS}
        goes_far = any(o.tool in far for root in jobs for job in root.tree for o in job.orders)
        worker_slots = [dice.randint(1, 3) for _ in range(dice.randint(1, 3))]
        far_slots = [dice.randint(1, 2) for _ in range(goes_far * dice.randint(1, 2))]
        deployed = len(worker_slots + far_slots) if dice.random() < 0.35 else 0
        return cls(
            jobs=jobs,
            batch=batch,
            caps={tenant: _caps(dice, has_batch=bool(batch)) for tenant in TENANTS},
            worker_slots=worker_slots,
            far_slots=far_slots,
            dispatchers=dice.randint(1, 2),
            one_machine=dice.random() < 0.5,
            month_left_s=dice.uniform(0, 30) if dice.random() < 0.2 else DAY_S,
            deploy_at_s=[dice.uniform(0, dice.choice((0, 8, 8, 90))) for _ in range(deployed)],
        )


def _some_of(dice, **chances_and_values):
    return {name: v for name, (chance, v) in chances_and_values.items() if dice.random() < chance}


def _caps(dice, has_batch):
    return _some_of(
        dice,
        monthly_usd=(0.3, dice.randint(18, 50) / 1000),
        max_running=(0.3, dice.randint(1, 2)),
        max_queued=(0.2, MOST_ROWS if has_batch else 1),
    )


def _root(dice, name):
    sends = dice.choice((0, 0, 0, 0, 0, 1, 2))
    job = replace(
        _job(dice, name, dice.choice((agents.clerk.name, agents.talker.name)), most_turns=2),
        limits=_some_of(
            dice,
            max_cost_usd=(0.35, dice.randint(14, 36) / 1000),
            max_seconds=(0.15, dice.randint(1, 40)),
            max_rounds=(0.1, dice.randint(1, 2)),
        ),
        tenant=dice.choices(TENANTS, weights=(3, 1))[0],
        priority=dice.randint(-1, 1),
        submit_at_s=dice.uniform(0, 3),
        cancel_after_s=dice.uniform(0, dice.choice((3, 30))) if dice.random() < 0.2 else None,
        messages={f"{name} note {n}": dice.uniform(0, dice.choice((3, 30))) for n in range(sends)},
    )
    own_dice = Random(job.submit_at_s)
    job = replace(job, start_at_s=_start(own_dice))
    is_guest = job.agent == agents.talker.name and own_dice.random() < GUESTS
    return replace(job, agent=agents.guest.name) if is_guest else job


def _start(dice):
    """It has dice of its own, so that a seed with no start plays as it would without this."""
    return dice.randint(1, dice.choice((8, 60))) if dice.random() < LATE_STARTS else None


def _batch(dice):
    cancel_after_s = dice.uniform(0, dice.choice((3, 30))) if dice.random() < 0.15 else None
    return Batch(dice.choice((1, *[dice.randint(8, 40) / 1000] * 4)), cancel_after_s)


def _rows(dice):
    rows = [_root(dice, f"row{n}") for n in range(dice.randint(2, MOST_ROWS))]
    return [replace(row, agent=rows[0].agent, tenant=rows[0].tenant, in_batch=True) for row in rows]


def _job(dice, name, agent, most_turns):
    turns = range(dice.randint(1, most_turns))
    return Job(name, agent, [_turn(dice, f"{name}/{turn}", agent) for turn in turns])


def _turn(dice, name, agent):
    """Sub-agents come in company, since that is when they run side by side."""
    chance = 0.35 if agent == agents.deputy.name else 0.22
    below = agents.SUB_AGENT_OF.get(agent) if dice.random() < chance else None
    return [
        Order(below, item, child=_job(dice, item, below, most_turns=1))
        if below and dice.random() < 0.8
        else _order(dice, item)
        for item in (f"{name}.{n}" for n in range(dice.choice((1, 1, 2, 3))))
    ]


def _order(dice, item):
    amounts = 1, agents.NEEDS_APPROVAL_USD, agents.FORBIDDEN_USD
    (usd,) = dice.choices(amounts, weights=(84, 13, 3))
    tools = agents.FAR_TOOLS if dice.random() < 0.2 else agents.NEAR_TOOLS
    prefers_new_tool = tools is agents.NEAR_TOOLS and dice.random() < 0.35
    item += WAITS * (dice.random() < 0.2)
    return Order(dice.choice(tools).name, item, usd, prefers_new_tool=prefers_new_tool)
