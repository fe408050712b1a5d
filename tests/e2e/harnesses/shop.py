"""A fleet that serves app.py, and a model that follows a plan which each prompt names."""

import importlib
import itertools
import json
import os
import re
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import replace

from tests.support.processes import Fleet
from tests.support.provider import Answer, Call, Failure, Provider, Tokens
from tests.support.world import World

FRAMEWORKS = os.environ.get("FRAMEWORKS", "pydantic_ai openai_agents langchain claude_code").split()
KEY = "sk-shop-4f9a1c7e2b8d4605"


class Shop:
    def __init__(self, fleet, provider):
        self.fleet, self.client, self.provider = fleet, fleet.client, provider
        self.world = World(fleet.folder)
        self._plans, self._names, self._numbers = {}, {}, itertools.count(1)
        self._requests, self._micros = defaultdict(list), defaultdict(int)
        provider.play(self._reply)

    def plan(self, *steps):
        """A prompt, to which the model gives these replies."""
        name = f"plan-{next(self._numbers)}"
        self._plans[name] = steps
        return f"Follow {name}."

    def submit(self, framework, *steps, agent=None, **options):
        """A step is an `Answer`, a text, or a dict or a list of dicts of a tool's arguments."""
        shown = importlib.import_module(f"tests.support.frameworks.{framework}").shown

        def answer(step):
            if isinstance(step, Answer | str):
                return Answer(step) if isinstance(step, str) else step
            calls = (each.items() for each in (step if isinstance(step, list) else [step]))
            return Answer(calls=[Call(shown(n), a) for n, a in itertools.chain(*calls)])

        prompt = self.plan(*map(answer, steps))
        run = self.client.submit(agent or framework, prompt, **options)
        self._names[run.id] = prompt
        return run

    def requests(self, run):
        """Those for a run's plan, or for a prompt's."""
        return self._requests[_plan_in(run if isinstance(run, str) else self._names[run.id])]

    def bill_usd(self, *runs):
        prompts = (run if isinstance(run, str) else self._names[run.id] for run in runs)
        return sum(self._micros[_plan_in(prompt)] for prompt in prompts) / 1e6

    def did(self, what, run):
        return self.world.seen(what, run.id)

    def resolve(self, run, resolution, **details):
        self.client.resolve(run.wait(timeout=60).id, resolution, by="ada", **details)
        return run.wait(timeout=60)

    def _reply(self, seen):
        name = _plan_in(" ".join(seen.texts("user")))
        self._requests[name].append(seen)
        taken = sum(message["role"] == "assistant" for message in seen.body["messages"])
        if taken >= len(steps := self._plans.get(name, ())):
            return Failure("refused", "The plan has no more steps.")
        usage = Tokens(len(json.dumps(seen.body["messages"])) // 4, 20)
        self._micros[name] += usage.input + 2 * usage.output
        return replace(steps[taken], usage=usage)


def _plan_in(text):
    return (found := re.search(r"plan-\d+", text)) and found[0]


@contextmanager
def open_shop(server, folder, frameworks=FRAMEWORKS):
    """No process has started yet."""
    fleet = Fleet(server, folder, "tests.e2e.harnesses.app", lease_s=4)
    with Provider(key=KEY) as provider, fleet:
        fleet.env |= {"PROVIDER": provider.url, "FRAMEWORKS": " ".join(frameworks)}
        # A call that escaped would come to the same provider, and be missing from the spend.
        fleet.env |= {"OPENAI_BASE_URL": f"{provider.url}/v1", "ANTHROPIC_BASE_URL": provider.url}
        fleet.env |= dict.fromkeys(("SHOP_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), KEY)
        yield Shop(fleet, provider)
