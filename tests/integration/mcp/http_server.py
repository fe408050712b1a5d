"""The plain server over HTTP, in a thread, with an OAuth token endpoint beside it."""

import json
import secrets
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl

from tests.integration.mcp.plain_server import TOOLS, reply_to, text
from tests.support.loopback import LoopbackServer, QuietHandler


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict

    @property
    def token(self):
        return self.headers.get("authorization", "").removeprefix("Bearer ") or None


@dataclass
class Raw(Exception):
    """Raised to answer with these very bytes. With no status, the connection is dropped."""

    status: int | None = None
    body: bytes = b""
    headers: dict | None = None


class Site(LoopbackServer):
    def __init__(self):
        super().__init__(_Handler)
        self.url = f"{self.origin}/mcp"
        self.seen, self.sessions = [], set()
        self.tools = TOOLS
        self.list_tools = lambda cursor: {"tools": self.tools}
        self.call = lambda arguments: text("done")
        self.before = lambda seen: None
        self.tokens = None
        """Those that it accepts, if it asks for one."""
        self.refresh_tokens = set()
        self.issued = []

    def asked(self, method):
        return [seen for seen in self.seen if seen.body.get("method") == method]

    @property
    def calls(self):
        return self.asked("tools/call")

    @property
    def refreshes(self):
        return [seen for seen in self.seen if seen.path == "/token"]

    def answer(self, verb, seen):
        self.seen.append(seen)
        self.before(seen)
        if seen.path == "/token":
            return self._grant(seen.body["refresh_token"])
        if self.tokens is not None and seen.token not in self.tokens:
            return Raw(401)
        session, headers = seen.headers.get("mcp-session-id"), {}
        if session and session not in self.sessions:
            return Raw(404)
        if verb == "DELETE":
            self.sessions.remove(session)
        if "id" not in seen.body:
            return Raw({"GET": 405, "DELETE": 200, "POST": 202}[verb])
        if seen.body["method"] == "initialize":
            self.sessions.add(session := secrets.token_hex())
            headers = {"mcp-session-id": session, "set-cookie": f"session={session}"}
        reply = reply_to(seen.body, self.list_tools, self.call)
        return Raw(200, json.dumps(reply).encode(), headers)

    def _grant(self, refresh_token):
        """Each refresh token is good once."""
        if refresh_token not in self.refresh_tokens:
            return Raw(400, b'{"error": "invalid_grant"}')
        access, refresh = (f"{kind}-sEcReT/{secrets.token_hex(8)}" for kind in ("at", "rt"))
        self.refresh_tokens = self.refresh_tokens - {refresh_token} | {refresh}
        self.tokens = {access}
        self.issued.append(access)
        grant = {"access_token": access, "refresh_token": refresh, "expires_in": 3600}
        return Raw(200, json.dumps(grant).encode())


class _Handler(QuietHandler):
    def _handle(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        body = json.loads(raw) if raw.startswith("{") else dict(parse_qsl(raw))
        seen = Seen(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        try:
            answer = self.server.answer(self.command, seen)
        except Raw as raised:
            answer = raised
        if answer.status:
            with suppress(OSError):
                self.send_response(answer.status)
                for pair in {"content-type": "application/json", **(answer.headers or {})}.items():
                    self.send_header(*pair)
                self.end_headers()
                self.wfile.write(answer.body)

    do_GET = do_POST = do_DELETE = _handle


def raising(raw):
    def answer(*_):
        raise raw

    return answer
