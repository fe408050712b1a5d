"""The load: jobs made from a seed, the backend that submits them and the provider that bills."""

import json
from dataclasses import dataclass

from roundsman import Price, StoreUnavailable
from tests.support.provider import Answer, Call, Tokens

EFFECTS = {"look": "read", "put": "idempotent", "pay": "unsafe", "pay_checked": "unsafe"}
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
    run_id: str | None = None
    """Set once the store has accepted it."""


def make_job(number, random):
    tools = ["look", "put", random.choice(["pay", "pay_checked"]), random.choice(list(EFFECTS))]
    random.shuffle(tools)
    calls = [
        [name, {"step": step, "seconds": round(random.uniform(0.1, 0.9), 2)}]
        for step, name in enumerate(tools)
    ]
    agent = "hosted" if number % 4 == 0 else "scripted"
    enough_usd = len(calls) * TOOL_USD + (agent == "hosted") * (len(calls) + 1) * TURN_USD
    # A cap of just enough is the sharpest: any retry that is paid for would break it.
    tight = {"max_cost_usd": round(enough_usd * random.choice([0.6, 1, 1]), 6)}
    (limits,) = random.choices([{}, tight, {"max_rounds": 3}], weights=[65, 30, 5])
    return Job(f"job-{number}", agent, calls, limits)


def submit(client, job, given_up):
    """A submit that fails may have been stored, so it is sent again under the same key."""
    prompt = json.dumps({"key": job.key, "calls": job.calls})
    while job.run_id is None and not given_up.is_set():
        try:
            run = client.submit(job.agent, prompt, idempotency_key=job.key, limits=job.limits)
            job.run_id = run.id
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
