"""The agent of the tests that start real workers."""

import os
import sys
from pathlib import Path

from roundsman import MCP, Agent, Call, Say, Scripted

command = [sys.executable, Path(__file__).with_name("plain_server.py"), os.environ["CALLS"]]

clerk = Agent(
    "clerk",
    model=Scripted([Call("plain_do", first="hang"), Call("plain_look"), Say("Done.")]),
    tools=[MCP("plain", command=command, credential_env="TOKEN")],
)
