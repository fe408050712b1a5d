"""Runs the whole shop on this machine, until Ctrl-C. Its data lasts as long as it runs.

python dev.py         # PostgreSQL, a dispatcher, a worker and the site
python dev.py --test  # PostgreSQL and the tests
"""

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from roundsman import Client, StoreUnavailable

HOST = "127.0.0.1"
MANAGE = (sys.executable, "manage.py")
ROUNDSMAN = (sys.executable, "-m", "roundsman_kit")


class Service:
    """A process that starts again if it is killed, as it would under systemd."""

    def __init__(self, name, *command, stop_with=signal.SIGTERM, **options):
        self.name, self._command, self._options = name, command, options
        self._stop_with = stop_with
        self._start()

    def _start(self):
        # In a session of its own, so that Ctrl-C comes here, and things stop in order.
        self.process = subprocess.Popen(self._command, start_new_session=True, **self._options)
        print(f"The {self.name} is process {self.process.pid}.", flush=True)

    def keep_alive(self):
        if self.process.poll() == -signal.SIGKILL:
            self._start()
        elif self.process.returncode is not None:
            sys.exit(f"The {self.name} has stopped, with the code {self.process.returncode}.")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.process.send_signal(self._stop_with)
            self.process.wait()
        except KeyboardInterrupt:  # a second Ctrl-C
            self.process.kill()


def watch(*services, until=lambda: False):
    while not until():
        for service in services:
            service.keep_alive()
        time.sleep(0.1)


def succeeds(*command):
    return subprocess.call(command, stdout=subprocess.DEVNULL) == 0


@contextmanager
def postgres():
    """A database that has no port, only a socket in a private folder."""
    debian = map(str, Path("/usr/lib/postgresql").glob("*/bin"))
    if not (initdb := shutil.which("initdb", path=os.pathsep.join([*os.get_exec_path(), *debian]))):
        sys.exit("The shop needs PostgreSQL. Install it, and put its initdb on the PATH.")
    programs = Path(initdb).resolve().parent
    with tempfile.TemporaryDirectory(prefix="shop-") as folder:
        options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            options["user"] = "nobody"
        os.environ.update(PGHOST=folder, PGUSER="shop", PGDATABASE="postgres", PGDATA="data")
        create = [initdb, "-U", "shop", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"]
        subprocess.run(create, check=True, **options)
        command = [programs / "postgres", "-h", "", "-k", folder, "--log_min_messages=panic"]
        with Service("database", *command, stop_with=signal.SIGINT, **options) as database:
            watch(database, until=lambda: succeeds(programs / "pg_isready"))
            print(f"To look into it: psql -h {folder} -U shop postgres", flush=True)
            yield database


@contextmanager
def store():
    """Roundsman's embedded Redis, which runs for as long as any of its commands does."""
    with tempfile.TemporaryDirectory(prefix="shop-") as home:
        os.environ["ROUNDSMAN_HOME"] = home
        # This creates it, and bounds what a real model can cost.
        subprocess.run([*ROUNDSMAN, "tenant", "set", "default", "--monthly-usd", "20"], check=True)
        try:
            yield
        finally:
            watch(until=lambda: served_agents() is None)


def served_agents():
    with suppress(StoreUnavailable), Client() as client:
        return client.agents()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def serve(database, port, api_port):
    os.environ.update(
        DJANGO_SETTINGS_MODULE="config.settings",
        DJANGO_DEBUG="1",
        SUPPORT_API_URL=f"http://{HOST}:{api_port}/v1",
        ROUNDSMAN_CORS_ORIGINS=f"http://{HOST}:{port},http://localhost:{port}",
    )
    commands = {
        "dispatcher": [*ROUNDSMAN, "dispatcher", "--port", str(api_port)],
        "worker": [*ROUNDSMAN, "worker", "shop.agents"],
        "site": [*MANAGE, "runserver", "--noreload", f"{HOST}:{port}"],
    }
    for step in ("migrate", "add_samples"):
        subprocess.run([*MANAGE, step, "--verbosity", "0"], check=True)
    with store(), ExitStack() as stack:
        rest = [stack.enter_context(Service(name, *command)) for name, command in commands.items()]
        watch(
            database, *rest, until=lambda: served_agents() and all(map(is_open, (port, api_port)))
        )
        print(f"\nThe shop is at http://{HOST}:{port}, until Ctrl-C.")
        print("Sign in as alice or bob, or as sam to approve. The password is shop.\n", flush=True)
        watch(database, *rest)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=8000, help="of the site")
    parser.add_argument("--api-port", type=int, default=8484, help="of the dispatcher")
    parser.add_argument("--test", action="store_true", help="run the tests instead")
    arguments = parser.parse_args()

    os.chdir(Path(__file__).parent)
    for name in list(os.environ):  # these would lead to your own database or fleet
        if name.startswith(("PG", "ROUNDSMAN_REDIS_", "ROUNDSMAN_BROKER_", "ROUNDSMAN_ARCHIVE_")):
            del os.environ[name]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    if arguments.test:
        with postgres():
            sys.exit(subprocess.call([sys.executable, "-m", "pytest"]))
    for option, port in {"--port": arguments.port, "--api-port": arguments.api_port}.items():
        try:
            socket.create_server((HOST, port)).close()
        except (OSError, OverflowError) as error:
            sys.exit(f"Cannot listen on port {port}. Choose another with {option}. {error}")
    with suppress(KeyboardInterrupt), postgres() as database:
        serve(database, arguments.port, arguments.api_port)


if __name__ == "__main__":
    main()
