"""Stands in for a model, so that the shop needs no key. It knows one task: a refund."""

import re

from roundsman import Call, RunView, Say


def play_the_model(run: RunView):
    last = run.actions[-1] if run.actions else None
    if last is None or last.round < run.rounds:  # the customer has brought up something new
        return [Say("Let me look at your orders."), Call("list_orders")]
    if last.status != "succeeded":
        return Say("I am sorry, but I could not make that refund.")
    if last.tool == "list_orders":
        return ask_which(last.result)
    if last.tool == "ask_user":
        complaint = [run.prompt, *run.messages][-1]
        return refund_named(run.actions[-2].result, last.result, complaint)
    return Say(f"{last.result} The money will be back with you in a few days.")


def ask_which(orders):
    choices = [f"{order['id']} ({order['item']})" for order in orders if not order["refund"]]
    if not choices:
        return Say("You have no order that I could refund.")
    return Call("ask_user", question=f"Which order should I refund: {' or '.join(choices)}?")


def refund_named(orders, answer, complaint):
    words = set(re.findall(r"\w+", answer.lower()))
    for order in orders:
        if not order["refund"] and words & {str(order["id"]), *order["item"].lower().split()}:
            call = Call("refund_order", order_id=order["id"], reason=complaint)
            return [Say("Thank you. I will ask a colleague to approve the refund."), call]
    return Say("That is not one of the orders that I can refund. Write again to start over.")
