"""The agents under test: a tool of each effect class, a policy, and priced models."""

from roundsman import Agent, Allow, Deny, Limits, Model, Price, Progress, ToolContext, tool
from roundsman_worker.roster import Served
from tests.simulation.world import TOOL_MICROS, TOOL_TIMEOUT_S

NEEDS_APPROVAL_USD = 100
FORBIDDEN_USD = 1000


def _service(name, effect, reconcile=None):
    @tool(
        effect,
        name=name,
        approval=lambda usd: usd >= NEEDS_APPROVAL_USD,
        timeout_s=TOOL_TIMEOUT_S,
        cost_usd=TOOL_MICROS / 1e6,
        reconcile=reconcile,
    )
    async def call(ctx: ToolContext, item: str, usd: int) -> dict:
        """Act on an item."""
        return await ctx.deps.serve(ctx, effect, item, usd)

    return call


def _model(name, **price):
    terms = {"context_window": 100_000, "max_output_tokens": 400, "price": Price(**price)}
    return Model(f"openai-chat:{name}", base_url="https://models.invalid/v1", **terms)


async def _look_it_up(ctx, item, usd):
    return await ctx.deps.reconcile(ctx)


def _within_reason(call, run):
    return Deny("That is too much.") if call.arguments["usd"] >= FORBIDDEN_USD else Allow()


def _every_item_done(run):
    done = {action.arguments["item"] for action in run.actions if action.status == "succeeded"}
    return Progress(
        covered={item: True for item in run.data["items"] if item in done},
        missing=[item for item in run.data["items"] if item not in done],
    )


TOOLS = (
    _service("look", "read"),
    _service("save", "idempotent"),
    _service("pay", "unsafe"),
    _service("ship", "unsafe", reconcile=_look_it_up),
)
_SHARED = {
    "model": _model("large", input=3, output=15),
    "tools": TOOLS,
    "policy": _within_reason,
    "limits": Limits(max_rounds=8, max_cost_usd=1, review_ttl_s=15, max_outage_s=20),
}
clerk = Agent(
    "clerk", fallback=[_model("small", input=1, output=5)], done_when=_every_item_done, **_SHARED
)
talker = Agent("talker", **_SHARED)
ROSTER = (Served(clerk), Served(talker))
