"""AG-UI's official client, under Node. Its first use installs it into the virtual environment."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.e2e.deploy.programs import node_with, program

VERSION = "1.0.5"


@contextmanager
def running_node():
    node, env = program("node"), node_with("@ag-ui/client", VERSION)
    with subprocess.Popen(
        [node, Path(__file__).with_name("driver.cjs")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=env,
        text=True,
    ) as process:
        yield process
        process.kill()


def user(content):
    return {"id": os.urandom(4).hex(), "role": "user", "content": content}


class Chat:
    """One `HttpAgent`, which keeps its messages and interrupts from one request to the next."""

    def __init__(self, node, url, secret, thread_id, messages=()):
        self._node, self._name, self.thread_id = node, os.urandom(4).hex(), thread_id
        self._config = {
            "url": url,
            "headers": {"Authorization": f"Bearer {secret}"},
            "threadId": thread_id,
            "initialMessages": messages,
        }

    def run(self, *said, hang_up_at=None, **parameters):
        request = {"name": self._name, "config": self._config, "parameters": parameters}
        request |= {"add": [user(each) for each in said], "hangUpAt": hang_up_at}
        print(json.dumps(request), file=self._node.stdin, flush=True)
        got = {"error": None, "result": None} | json.loads(self._node.stdout.readline())
        assert got["warnings"] == []
        reply = SimpleNamespace(**got, text=json.dumps(got))
        reply.said = [each["content"] for each in reply.messages if each.get("content")]
        if reply.events:
            reply.last, reply.run_id = (
                reply.events[-1],
                reply.events[0]["metadata"]["roundsman_run_id"],
            )
        return reply
