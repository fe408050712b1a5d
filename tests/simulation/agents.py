"""The agents under test: each effect class, near and far; a policy; sub-agents; priced models."""

from dataclasses import replace

from roundsman import Agent, Allow, Deny, Limits, Model, Price, Progress, Tool, ToolContext, tool
from roundsman.harnesses import tool_context
from roundsman.runtime.settings import Settings
from roundsman_worker.agents import AgentRegistry
from tests.simulation.world import TOOL_MICROS, TOOL_TIMEOUT_S
from tests.support.frameworks.plain import Plain

NEEDS_APPROVAL_USD = 100
FORBIDDEN_USD = 1000
FAR = "far"
NEW_TOOL = "refund"
OLD_FEE, NEW_FEE = 1, 2


def _service(name, effect, reconcile=None, queue=None, fee=OLD_FEE):
    @tool(
        effect,
        name=name,
        approval=lambda usd: usd >= NEEDS_APPROVAL_USD,
        timeout_s=TOOL_TIMEOUT_S,
        cost_usd=TOOL_MICROS / 1e6,
        reconcile=reconcile,
        queue=queue,
    )
    async def call(ctx: ToolContext, item: str, usd: int, fee: int = fee) -> dict:
        """Act on an item."""
        return await ctx.deps.serve(ctx, effect, item, usd, fee)

    return call


def _model(name, price, **terms):
    terms |= {"context_window": 100_000, "max_output_tokens": 400, "price": price}
    return Model(f"openai-chat:{name}", base_url="https://models.invalid/v1", **terms)


async def _look_it_up(ctx, item, usd, fee):
    return await ctx.deps.reconcile(ctx, item)


def _within_reason(call, run):
    return Deny("That is too much.") if call.arguments.get("usd", 0) >= FORBIDDEN_USD else Allow()


def _every_item_done(run):
    succeeded = (action.arguments for action in run.actions if action.status == "succeeded")
    done = {arguments.get("item") or arguments["task"] for arguments in succeeded}
    return Progress(
        covered={item: True for item in run.data["items"] if item in done},
        missing=[item for item in run.data["items"] if item not in done],
    )


def _services(fee, suffix="", queue=None):
    return (
        _service(f"look{suffix}", "read", queue=queue),
        _service(f"save{suffix}", "idempotent", queue=queue, fee=fee),
        _service(f"pay{suffix}", "unsafe", queue=queue, fee=fee),
        _service(f"ship{suffix}", "unsafe", reconcile=_look_it_up, queue=queue),
    )


def _agent(name, model, *tools, **terms):
    limits = Limits(max_rounds=8, max_cost_usd=1, review_ttl_s=15, max_outage_s=20)
    return Agent(name, model=model, tools=tools, policy=_within_reason, limits=limits, **terms)


def _one_at_a_time(each):
    """Some tools get a `max_concurrency`, but not in the agents whose crashes are forecast."""
    if each.name.startswith(("look", "ship")):
        return Tool(each.function, replace(each.rules, max_concurrency=1))
    return each


def _in_a_framework(tools):
    """The same tools, as a framework's own functions."""

    def unwrapped(each):
        fee = each.definition.parameters["properties"]["fee"]["default"]

        async def call(item: str, usd: int, fee: int = fee) -> dict:
            """Act on an item."""
            return await each.function(tool_context(), item, usd, fee)

        call.__name__ = each.name
        return call

    names = ("effect", "approval", "timeout_s", "cost_usd")
    rules = {each.name: {name: getattr(each.rules, name) for name in names} for each in tools}
    return Plain(map(unwrapped, tools), rules=rules)


class App:
    """One version of the agents, and what its two kinds of worker serve."""

    def __init__(self, fee, *more_tools):
        self.near_tools, self.far_tools = _services(fee), _services(fee, "_far", FAR)
        tools = (*self.near_tools, *self.far_tools, *more_tools)
        self.intern = _agent("intern", LARGE, *tools)
        self.deputy = _agent("deputy", PACED, *tools, self.intern)
        tools = (*tools, self.deputy)
        limited = map(_one_at_a_time, tools)
        self.clerk = _agent("clerk", LARGE, *limited, fallback=[SMALL], done_when=_every_item_done)
        self.talker = _agent("talker", LARGE, *tools)
        self.guest = _agent("guest", LARGE, *tools[3:], harness=_in_a_framework(tools[:3]))
        roots = [self.clerk, self.talker, self.guest]
        self.home, self.far = (
            AgentRegistry(roots, Settings.load(), queues) for queues in ([], [FAR])
        )


LARGE = _model("large", Price(input=3, output=15))
SMALL = _model("small", Price(input=1, output=5))
PACED = _model("paced", LARGE.price, requests_per_minute=6, tokens_per_minute=3000)

OLD, NEW = App(OLD_FEE), App(NEW_FEE, _service(NEW_TOOL, "unsafe"))
NEAR_TOOLS, FAR_TOOLS = OLD.near_tools, OLD.far_tools
intern, deputy, clerk, talker, guest = OLD.intern, OLD.deputy, OLD.clerk, OLD.talker, OLD.guest
SUB_AGENT_OF = {clerk.name: deputy.name, talker.name: deputy.name, deputy.name: intern.name}
