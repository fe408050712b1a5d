"""An agent whose packets go to backend.py and consumer.py. Its model is a script: it needs no key.

roundsman worker examples/refunds.py
"""

import os

from roundsman import Agent, Call, CeleryTask, Exchange, RunView, Say, Scripted, Webhook, tool

BACKEND_URL = os.environ.get("BACKEND_URL", "http://127.0.0.1:8000")


@tool(effect="idempotent", approval=lambda order_id, usd: usd > 100)
def refund(order_id: str, usd: float) -> str:
    """Refund an order."""
    return f"Refunded ${usd:.2f} on order {order_id}."


def script(run: RunView) -> Call | Say:
    if run.actions or not isinstance(run.data, dict):
        return Say("The ticket is dealt with.")
    return Call("refund", **run.data)


refunds = Agent(
    "refunds",
    model=Scripted(script),
    tools=[refund],
    on_end=[
        Webhook(f"{BACKEND_URL}/packets", secret_env="PACKET_SECRET"),
        CeleryTask("shop.tell_customer", queue="shop"),
        Exchange("packets"),
    ],
)
