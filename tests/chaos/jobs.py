"""The load: jobs made from a seed, the backend that submits them and the provider that bills."""

import json
from dataclasses import dataclass, field

from roundsman import Price, StoreUnavailable
from tests.support.provider import Answer, Call, Tokens

FAR = "far"
NEAR = {"look": "read", "put": "idempotent", "pay": "unsafe", "pay_checked": "unsafe"}
EFFECTS = NEAR | {f"{name}_{FAR}": effect for name, effect in NEAR.items()}
TENANTS = (*["acme"] * 3, "thrifty", *["globex"] * 3, "narrow", "acme")
TOOL_USD = 0.01
PRICE = Price(input=10, output=100)
MAX_OUTPUT_TOKENS = 100
USAGE = Tokens(input=100, output=90)
TURN_USD = (USAGE.input * PRICE.input + USAGE.output * PRICE.output) / 1e6


@dataclass
class Job:
    key: str
    agent: str
    calls: list
    limits: dict
    tenant: str = "default"
    children: list["Job"] = field(default_factory=list)
    run_id: str | None = None
    """Set once the store has accepted it."""

    @property
    def prompt(self):
        return json.dumps({"key": self.key, "calls": self.calls})

    @property
    def enough_usd(self):
        if self.children:
            return sum(child.enough_usd for child in self.children)
        turns = len(self.calls) + 1 if self.agent == "hosted" else 0
        return len(self.calls) * TOOL_USD + turns * TURN_USD


def make_job(number, random):
    key, tenant = f"job-{number}", TENANTS[number % len(TENANTS)]
    if number % 8 == 7:
        children = [_doer(f"{key}.{n}", tenant, random) for n in range(random.randint(2, 3))]
        calls = [[child.agent, {"task": child.prompt}] for child in children]
        job = Job(key, "lead", calls, {}, tenant, children)
    else:
        job = _doer(key, tenant, random)
    # A cap of just enough is the sharpest: any retry that is paid for would break it.
    tight = {"max_cost_usd": round(job.enough_usd * random.choice([0.6, 1, 1]), 6)}
    (job.limits,) = random.choices([{}, tight, {"max_rounds": 3}], weights=[65, 30, 5])
    return job


def _doer(key, tenant, random):
    tools = ["look", "put", random.choice(["pay", "pay_checked"]), random.choice(list(NEAR))]
    random.shuffle(tools)
    calls = [
        [
            f"{name}_{FAR}" if random.random() < 0.2 else name,
            {"step": step, "seconds": round(random.uniform(0.1, 0.9), 2)},
        ]
        for step, name in enumerate(tools)
    ]
    return Job(key, "hosted" if random.random() < 0.25 else "scripted", calls, {}, tenant)


def caps_for(jobs):
    """One tenant runs out of money before its last jobs, and another has few slots."""
    wanted_usd = sum(job.enough_usd for job in jobs if job.tenant == "thrifty")
    return {"thrifty": {"monthly_usd": round(wanted_usd * 0.7, 6)}, "narrow": {"max_running": 6}}


def submit(client, job, given_up):
    """A submit that fails may have been stored, so it is sent again under the same key."""
    terms = {"idempotency_key": job.key, "limits": job.limits, "tenant": job.tenant}
    while job.run_id is None and not given_up.is_set():
        try:
            job.run_id = client.submit(job.agent, job.prompt, **terms).id
        except StoreUnavailable:
            given_up.wait(0.1)


def billing_model(world):
    """A provider's script. It bills each request, whether or not the answer is ever read."""

    def answer(seen):
        job, done = json.loads(seen.texts("user")[0]), len(seen.texts("result"))
        world.record("billed", None, job=job["key"], usd=TURN_USD)
        calls = [Call(*call) for call in job["calls"][done : done + 1]]
        return Answer("" if calls else "finished", calls=calls, usage=USAGE, delay_s=0.2)

    return answer
