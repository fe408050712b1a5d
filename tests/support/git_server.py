"""A Git server on loopback that demands a token. Git's own `http-backend` does the rest."""

import base64
import os
import subprocess

from tests.support.loopback import LoopbackServer, QuietHandler

GIT_ENV = {"PATH": os.environ["PATH"], "HOME": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
AUTHOR = ("-c", "user.name=Upstream", "-c", "user.email=upstream@localhost")


def git(folder, *arguments):
    command = ["git", "-C", folder, *AUTHOR, *arguments]
    done = subprocess.run(command, env=GIT_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class GitServer(LoopbackServer):
    """Serves `folder/origin.git`: a copy of `source`, or else an empty repository."""

    def __init__(self, folder, token, source=None):
        self.folder, self.token = folder, token
        self.bare = folder / "origin.git"
        self.requests = []
        self.redirect_to = None
        self.after_push = lambda: True
        """Called once a push is stored. If it returns False, the client gets no answer."""
        folder.mkdir(parents=True, exist_ok=True)
        start = ("clone", "--no-local", source) if source else ("init", "-b", "main")
        git(folder, *start, "--bare", self.bare)
        super().__init__(_Handler)
        self.url = f"{self.origin}/origin.git"

    @property
    def pushes(self):
        return self.requests.count("POST /origin.git/git-receive-pack")

    def commit(self, files, branch="main"):
        """Someone else adds a commit to the branch."""
        work = self.folder / f"work-{os.urandom(4).hex()}"
        git(self.folder, "clone", self.bare, work)
        git(work, "checkout", "-B", branch, *filter(None, [self.tip(branch)]))
        for name, text in files.items():
            (work / name).write_text(text)
        git(work, "add", ".")
        git(work, "commit", "-m", "A change from upstream")
        git(work, "push", "origin", branch)
        return self.tip(branch)

    def tip(self, branch="main"):
        return git(self.bare, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def read(self, branch, path):
        return git(self.bare, "show", f"{branch}:{path}")


class _Handler(QuietHandler):
    def do_GET(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        body = self._body()
        server.requests.append(f"{self.command} {path}")
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if login.decode().partition(":")[2] != server.token:
            self._answer(401, b'WWW-Authenticate: Basic realm="git"\r\n\r\n')
        elif server.redirect_to:
            self._answer(302, f"Location: {server.redirect_to}/info/refs?{query}\r\n\r\n".encode())
        else:
            answer = self._backend(path, query, body)
            if not path.endswith("/git-receive-pack") or server.after_push():
                self._answer(200, answer)

    do_POST = do_GET

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _backend(self, path, query, body):
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        command = ["git", "http-backend"]
        return subprocess.run(command, env=env, input=body, capture_output=True).stdout

    def _answer(self, status, headers_and_body):
        self.wfile.write(b"HTTP/1.0 %d \r\n%s" % (status, headers_and_body))
