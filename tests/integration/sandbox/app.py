"""A run's `data` lists its steps: a shell command, or a tool and its arguments."""

import os

from roundsman import Agent, Call, Repository, Sandbox, Say, Scripted, tool
from tests.integration.sandbox.helpers import push_to


@tool(effect="read", approval=True)
def ask() -> str:
    """Wait for a person."""
    return "Go on."


def script(run):
    match run.data[run.rounds :]:
        case [str(command), *_]:
            return Call("shell", command=command)
        case [["git_push", branch], *_]:
            return push_to(branch)(run)
        case [[name], *_]:
            return Call(name)
    return Say("Done.")


repository = Repository(os.environ["ORIGIN"], token_env="GIT_PASS", approval=False)
tools = [ask, Sandbox(repository=repository, host_grace_s=0.5, keep_s=0)]
doer = Agent("doer", model=Scripted(script), tools=tools)
patient = Agent("patient", model=Scripted(script), tools=[ask, Sandbox(host_grace_s=600, keep_s=0)])
