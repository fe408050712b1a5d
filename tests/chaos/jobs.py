"""The load: jobs made from a seed, and the backend that submits them."""

import json
from dataclasses import dataclass, field

from roundsman import Price, StoreUnavailable

FAR = "far"
PLAIN = {
    "look": "read",
    "put": "idempotent",
    "pay": "unsafe",
    "pay_checked": "unsafe",
    "export": "unsafe",
}
"""`export` waits for a signal, which brings its receipt."""
LATE = {"put_late": "idempotent", "pay_late": "unsafe", "pay_checked_late": "unsafe"}
"""The first attempt outlives its time-out, and then lands."""
REVIEWED = {"refund": "unsafe", "ship": "unsafe"}
NEW_TOOL = "ship"
"""Only the app's new version has it."""
EFFECTS = {
    **{name + place: effect for name, effect in (PLAIN | LATE).items() for place in ("", "_far")},
    **REVIEWED,
    "blab": "read",
}
TIMEOUT_S = 1
LATE_S = (2, 5)
VERY_LATE_S = 36
"""Longer than a worker waits for a thread, so that the call goes to a person while it runs."""
RECEIPT = "receipt"
"""In the result of every call that succeeded, and in no error."""

HOSTED = {"responses": "openai", "chat": "openai-chat", "messages": "anthropic", "loop": "openai"}
IN_A_FRAMEWORK = "loop"
KEYLESS = "openai-chat"
"""This protocol's model stands for a local server, which is given no key."""
TENANTS = (*["acme"] * 3, "thrifty", *["globex"] * 3, "narrow", "acme")
TOOL_USD = 0.01
PRICE = Price(input=10, output=100)
INPUT_TOKENS, OUTPUT_TOKENS, MAX_OUTPUT_TOKENS = 100, 90, 100
TURN_USD = (INPUT_TOKENS * PRICE.input + OUTPUT_TOKENS * PRICE.output) / 1e6


@dataclass
class Job:
    key: str
    agent: str
    calls: list
    """Each is a tool's name and its arguments. All of a job's writes go to one record."""
    limits: dict
    tenant: str = "default"
    children: list["Job"] = field(default_factory=list)
    run_id: str | None = None
    """Set once the store has accepted it."""
    batch: object = field(default=None, repr=False, compare=False)

    @property
    def prompt(self):
        return json.dumps({"key": self.key, "calls": self.calls})

    @property
    def enough_usd(self):
        if self.children:
            return sum(child.enough_usd for child in self.children)
        turns = len(self.calls) + 1 if self.agent in HOSTED else 0
        return len(self.calls) * TOOL_USD + turns * TURN_USD


def next_call(job, results, tools):
    """What every model does: it repeats a step until that succeeds, with the tools it is shown."""
    step = sum(RECEIPT in str(result) for result in results)
    if step >= len(job["calls"]):
        return None
    name, arguments = job["calls"][step]
    place = {"record": job["key"], "step": step, "turn": len(results)}
    return name if name in tools else "pay", arguments | place


def make_job(number, random, kinds, seconds_left):
    key, tenant = f"job-{number}", TENANTS[number % len(TENANTS)]

    def doer(key):
        is_hosted = "hosted" in kinds and random.random() < 0.3
        agent = random.choice(list(HOSTED)) if is_hosted else "scripted"
        return Job(key, agent, _calls(random, kinds, seconds_left), {}, tenant)

    if number % 8 == 7:
        children = [doer(f"{key}.{n}") for n in range(random.randint(2, 3))]
        calls = [[child.agent, {"task": child.prompt}] for child in children]
        job = Job(key, "lead", calls, {}, tenant, children)
    else:
        job = doer(key)
    # A cap of just enough is the sharpest: any retry that is paid for would break it.
    tight = {"max_cost_usd": round(job.enough_usd * random.choice([0.6, 1, 1]), 6)}
    (job.limits,) = random.choices([{}, tight, {"max_rounds": 3}], weights=[65, 30, 5])
    return job


def _calls(random, kinds, seconds_left):
    def call(name, **arguments):
        if f"{name}_{FAR}" in EFFECTS and random.random() < 0.2:
            name = f"{name}_{FAR}"
        return [name, {"seconds": round(random.uniform(0.1, 0.9), 2), **arguments}]

    look = "blab" if "hosted" in kinds and random.random() < 0.2 else "look"
    names = [look, "put", random.choice(["pay", "pay_checked"]), random.choice(list(PLAIN))]
    if "deploys" in kinds and random.random() < 0.25:
        names[-1] = random.choice(list(REVIEWED))
    random.shuffle(names)
    calls = [call(name) for name in names]
    if "timeouts" in kinds and random.random() < 0.15:
        is_very_late = seconds_left > VERY_LATE_S and random.random() < 0.1
        late_s = VERY_LATE_S if is_very_late else round(random.uniform(*LATE_S), 2)
        calls[-2:] = [call(random.choice(list(LATE)), seconds=0.1, late_s=late_s), call("put")]
    return calls


def caps_for(jobs):
    """One tenant runs out of money before its last jobs, and another has few slots."""
    wanted_usd = sum(job.enough_usd for job in jobs if job.tenant == "thrifty")
    return {"thrifty": {"monthly_usd": round(wanted_usd * 0.7, 6)}, "narrow": {"max_running": 6}}


def submit(client, job, given_up):
    """A submit that fails may have been stored, so it is sent again under the same key."""
    if job.batch:
        job.batch.submit(client, given_up)
    terms = {"idempotency_key": job.key, "limits": job.limits, "tenant": job.tenant}
    while job.run_id is None and not given_up.is_set():
        try:
            job.run_id = client.submit(job.agent, job.prompt, **terms).id
        except StoreUnavailable:
            given_up.wait(0.1)
