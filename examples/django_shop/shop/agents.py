"""The support agent. Only the worker imports this: `roundsman worker shop.agents`."""

import logging

from django.conf import settings

from roundsman import Agent, Allow, Deny, Limits, Scripted, ToolContext, ToolError, ask_user, tool
from shop.models import Order, Refund
from shop.script import play_the_model

INSTRUCTIONS = """\
You are the support agent of a furniture shop, in a chat with a customer. Write brief, plain text.
Look up their orders before you speak of any. If you cannot tell which they mean, use ask_user.
You may refund an order that came damaged or wrong. A member of staff checks each refund.
"""

logger = logging.getLogger(__name__)


def own_orders(data):
    """The view names the customer in the job's data, which the model can neither see nor change."""
    return Order.objects.filter(customer_id=data["customer_id"])


@tool(effect="read")
def list_orders(ctx: ToolContext):
    """List the customer's orders. `refund` is null for those that have not been refunded."""
    return own_orders(ctx.data).values("id", "item", "usd", "refund")


@tool(effect="idempotent", approval=True)
def refund_order(ctx: ToolContext, order_id: int, reason: str) -> str:
    """Refund one of the customer's orders in full.

    Args:
        order_id: Its id, from list_orders.
        reason: What went wrong, for the member of staff who checks the refund.
    """
    order = own_orders(ctx.data).get(id=order_id)
    refund, is_new = Refund.objects.get_or_create(
        order=order, defaults={"reason": reason, "idempotency_key": ctx.idempotency_key}
    )
    # If the worker dies here, another repeats this call with the same key.
    if refund.idempotency_key != ctx.idempotency_key:
        raise ToolError("That order has already been refunded.")
    logger.info("%s the %s", "made" if is_new else "found", refund)
    return f"I have refunded {order}."


def policy(call, run):
    """Staff are never asked to approve a refund of someone else's order."""
    if call.tool != "refund_order" or own_orders(run.data).filter(id=call.arguments["order_id"]):
        return Allow()
    return Deny("The customer has no such order.")


support = Agent(
    "support",
    model=settings.SUPPORT_MODEL or Scripted(play_the_model),
    instructions=INSTRUCTIONS,
    tools=[list_orders, ask_user, refund_order],
    policy=policy,
    limits=Limits(max_rounds=12, max_cost_usd=1, max_denials=2),
)
