"""A server of the older protocol, with no SDK: it starts at once, and misbehaves when asked to.

As a script it uses stdio. Its argument is a file, which gets a line for each call.
"""

import json
import os
import subprocess
import sys
import time

ANY = {"type": "object"}
TOOLS = [{"name": name, "inputSchema": ANY} for name in ("do", "look")]


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def reply_to(request, list_tools, call):
    """`call` returns a result, or {"error": …}."""
    match request["method"]:
        case "initialize":
            info = {"name": "plain", "version": "1"}
            said = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": info}
        case "tools/list":
            said = list_tools(request.get("params", {}).get("cursor"))
        case "tools/call":
            said = call(request["params"]["arguments"])
        case _:
            said = {"error": {"code": -32601, "message": "Method not found"}}
    return {
        "jsonrpc": "2.0",
        "id": request["id"],
        **(said if "error" in said else {"result": said}),
    }


def _call(arguments):
    with open(sys.argv[1], "a+") as calls:  # noqa: PTH123
        calls.seek(0)
        is_first = not calls.read()
        print(os.getpid(), file=calls)
    match arguments.get("first") if is_first else None:
        case "exit":
            sys.exit(f"Dying with {os.environ.get('TOKEN')}")
        case "hang":
            subprocess.Popen(["sleep", "600"])
            time.sleep(600)
        case "half an emoji":
            return text("\ud83d")
        case "flood":
            return text("x" * 21_000_000)
    return text("here", structuredContent={"result": {"pid": os.getpid(), "env": dict(os.environ)}})


if __name__ == "__main__":
    print("A banner, which is no message.", flush=True)
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            print(json.dumps(reply_to(request, lambda _: {"tools": TOOLS}, _call)), flush=True)
