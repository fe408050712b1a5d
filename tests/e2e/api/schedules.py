"""A schedule for a tenant that a test has made up, which no deployed app could declare."""

from roundsman import Agent, Schedule, Scripted
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.round.heartbeat import Leases


def schedule_for(service, tenant):
    """Its id. It is never due, and its agent has no worker."""
    name = f"run_{tenant}"
    schedule = Schedule("0 0 29 2 *", "Go.", tenant=tenant, overlap="allow")
    agent = Agent(name, model=Scripted([]), queue="unserved", schedules=[schedule])
    agents = AgentRegistry([agent], Settings.load())
    run_blocking(Leases(name, 0, agents.queues, agents.manifests).register(service.store))
    return f"{name}:1"
