"""The shared test agent, and one that hands its whole job to it."""

from roundsman import Agent, Call, Say, Scripted
from tests.support.fleet_app import doer

boss = Agent("boss", model=Scripted([Call("doer", task="go"), Say("all done")]), tools=[doer])
