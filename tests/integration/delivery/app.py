import os

from roundsman import Agent, Call, Limits, Say, Scripted, Webhook, tool


@tool(effect="unsafe", approval=True)
def pay():
    return "paid"


on_end = [Webhook(os.environ["HOOK_URL"], "HOOK_SECRET")]
paying = Scripted([Call("pay"), Say("done")])

talker = Agent("talker", model=Scripted([Say("done")]), on_end=on_end)
payer = Agent("payer", model=paying, tools=[pay], on_end=on_end)
hasty = Agent("hasty", model=paying, tools=[pay], on_end=on_end, limits=Limits(review_ttl_s=1))
