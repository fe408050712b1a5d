"""The client and each extra as users install them, at the oldest versions too."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_dispatcher.archiver import Archiver
from tests.e2e.applications.installs.environment import Environment, isolated, uv
from tests.e2e.commands.shell import APP, Shell, assert_one_line
from tests.support.processes import ROOT, Fleet, Process, RedisServer, http_get, until

pytestmark = [pytest.mark.xdist_group("installs"), pytest.mark.timeout(600)]

HERE = Path(__file__).parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
MOST_PACKAGES = 18
"""With Roundsman itself, and the one more that redis-py needs before Python 3.11.3."""
APPLICATIONS_OWN = ("celery[redis]==5.5.3", "redis<6", "openai<2", "django<6")


def new_environment(factory):
    environment = Environment(factory.mktemp("application"))
    for name in ("agents.py", "backend.py"):
        shutil.copy(HERE / name, environment.folder)
    return environment


def error_of(environment, code, env=None):
    """The last line of the traceback with which this code fails."""
    failed = environment.run("python", "-c", code, env=env)
    assert failed.returncode == 1, failed
    return failed.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's source, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("shared", "worker", "dispatcher", "kit"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Release"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    uv("build", "--wheel", "--out-dir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def oldest_client(wheel, tmp_path_factory):
    environment = new_environment(tmp_path_factory)
    environment.install_oldest(wheel)
    return environment


@pytest.fixture(scope="module")
def oldest_fleet(wheel, tmp_path_factory):
    environment = new_environment(tmp_path_factory)
    environment.install_oldest(wheel, "--extra=embedded")
    return environment


@pytest.fixture(scope="module")
def application(repository, tmp_path_factory):
    """The client from a git URL, beside what an application already has."""
    environment, url = new_environment(tmp_path_factory), f"git+{repository.as_uri()}"
    environment.pip("install", url)
    environment.alone = environment.versions
    environment.pip("install", url, *APPLICATIONS_OWN)
    return environment


@pytest.fixture(scope="module")
def fleet(oldest_fleet, server):
    """A worker and a dispatcher, on the oldest version of every package."""
    folder, program = oldest_fleet.folder, oldest_fleet.bin / "roundsman"
    with Fleet(server, folder) as fleet:
        for command in (["dispatcher", "--port", "0"], ["worker", folder / "agents.py"]):
            log = folder / f"{command[0]}.log"
            fleet.processes.append(Process([program, *command], log, isolated(fleet.env)))
        fleet.port = fleet.processes[0].await_log("dispatcher ready")["port"]
        fleet.processes[1].await_log("worker ready")
        yield fleet


def test_the_client_brings_few_packages(application):
    assert "roundsman" in application.alone
    assert len(application.alone) <= MOST_PACKAGES, sorted(application.alone)


def test_every_package_has_a_floor_and_the_clients_can_be_installed(oldest_client):
    def floor(line):
        return next(each.version for each in Requirement(line).specifier if each.operator == ">=")

    assert all(floor(line) for each in EXTRAS.values() for line in each if "roundsman" not in line)
    installed = oldest_client.versions
    for line in PROJECT["dependencies"]:
        assert Version(installed[Requirement(line).name]) == Version(floor(line))


@pytest.mark.parametrize("name", ["oldest_client", "application"])
def test_the_client_submits_watches_signals_and_resolves(name, fleet, request):
    backend = request.getfixturevalue(name)
    assert backend.python("-W", "error::UserWarning", "backend.py", env=fleet.env) == "done\n"


def test_the_oldest_fleet_serves_its_pages_and_passes_the_doctor(oldest_fleet, fleet):
    for path in ("/metrics", "/console/sign-in", "/openapi.json"):
        assert http_get(fleet.port, path)[0] == 200, path
    checked = oldest_fleet.run("roundsman", "doctor", env=fleet.env)
    assert re.search(r"ok +broker", checked.stdout), checked


def test_the_embedded_fleet_works_with_no_redis_on_path(oldest_fleet, tmp_path):
    with Shell(tmp_path, program=[oldest_fleet.bin / "roundsman"]) as shell:
        shell.env |= {"PATH": str(oldest_fleet.bin), "PYTHONPATH": ""}
        demo, run = shell("demo"), shell("run", APP, "shop", "look pen")
    assert demo.returncode == 0, demo.stderr
    assert run.returncode == 0, run.stderr
    assert "spent $0.25" in run.stdout
    assert "Done: pen" in run.stdout


def test_the_oldest_redis_py_understands_a_clusters_errors(oldest_client, tmp_path):
    with RedisServer(tmp_path, "--cluster-enabled", "yes", "--cluster-port", "0") as node:
        code = f"import roundsman; roundsman.Client({node.url!r}).agents()"
        assert "is a node of a cluster" in error_of(oldest_client, code)


def test_contrib_needs_only_the_applications_own_framework(application):
    modules = sorted(path.stem for path in (ROOT / "shared/roundsman/contrib").glob("[a-z]*.py"))
    assert modules
    application.python("-c", "; ".join(f"import roundsman.contrib.{name}" for name in modules))


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("", "cli"),
        ("runs", "cli"),
        ("worker --help", "worker"),
        ("worker agents.py", "worker"),
        ("doctor agents.py", "worker"),
        ("vault change-key", "cli,vault"),
        ("replay agents.py", "worker"),
        ("dispatcher", "dispatcher"),
        ("demo", "embedded"),
        ("up agents.py", "embedded"),
        ("run agents.py greeter Hi", "embedded"),
    ],
)
def test_a_command_names_the_line_to_install(oldest_client, wheel, command, extra):
    refused = oldest_client.run("roundsman", *command.split())
    assert_one_line(refused, f"Run: uv pip install 'roundsman[{extra}] @ {wheel.as_uri()}'\n")


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("from roundsman_kit import TestFleet", "testing"),
        ("Client().submit('greeter', 'Hi', attachments=[b'%PDF-'])", "attachments"),
        ("import zoneinfo; zoneinfo.reset_tzpath([]); Schedule('@daily', 'Hi')", "schedules"),
        ("from roundsman_kit.embedded.store import find_server; find_server()", "embedded"),
    ],
)
def test_a_feature_names_the_line_to_install(oldest_client, fleet, tmp_path, code, extra):
    env = fleet.env | {"PATH": "", "XDG_CACHE_HOME": str(tmp_path)}
    error = error_of(oldest_client, f"from roundsman import Client, Schedule; {code}", env)
    assert re.search(rf"MissingExtra: .* uv pip install 'roundsman\[{extra}\] @ ", error)


def test_an_archived_run_names_the_line_to_install(oldest_client, fleet, tmp_path):
    settings = Settings(
        redis_url=fleet.server.url, prefix=fleet.prefix, archive_url=str(tmp_path), retention_s=0
    )
    archiver = Archiver.of(Store.open(settings, blocking=True), settings)
    run = fleet.client.submit("greeter", "Hi.")

    def is_archived():
        run_blocking(archiver.pack_some())
        run_blocking(archiver.move_some())
        return run.info().archived

    until(is_archived, "the run to be archived")
    code = f"import roundsman; roundsman.Client().run({run.id!r}).trace()"
    assert "install 'roundsman[archive] @ " in error_of(oldest_client, code, fleet.env)


def test_packages_that_are_too_old_are_named(application):
    refused = application.run("roundsman", "worker", "agents.py")
    assert_one_line(refused, "celery>=", "(not 5.5.3)", "roundsman[worker] @ git+file://")


def test_the_line_for_the_commands_works_and_so_do_they(application, fleet):
    def roundsman(*arguments, env=fleet.env):
        return application.run("roundsman", *arguments, env=env)

    no_workers = fleet.env | {"ROUNDSMAN_PREFIX": f"{fleet.prefix}-empty"}

    application.follow(roundsman("runs").stderr)
    assert "end_turn" in roundsman("submit", "greeter", "Hi.", "--wait").stderr
    assert re.search(r"note +broker +Checking it needs", roundsman("doctor").stdout)
    assert_one_line(roundsman("doctor", "agents.py"), "roundsman[worker] @ git+file://")
    assert_one_line(
        roundsman("vault", "change-key", "--lost", env=no_workers), "roundsman[vault] @ git+"
    )


IN_A_TEST = """
from agents import greeter
from roundsman import MCP, Agent, SetupError
from roundsman_kit import TestFleet

with TestFleet(greeter) as fleet:
    print(fleet.run("Hi.").output)
TestFleet(Agent("hosted", model="openai:gpt-6.2-sol"))
TestFleet(Agent("hosted", model="anthropic:claude-sonnet-5-6"))
for terms in (
    {"model": greeter.model, "tools": [MCP("time", command="true")]},
    {"model": "azure:gpt-6.2-sol"},
    {"model": "bedrock:global.anthropic.claude-sonnet-5-6"},
    {"model": "vertex:claude-sonnet-5-6"},
):
    try:
        TestFleet(Agent("lacking", **terms))
    except SetupError as error:
        print(error)
"""


def test_the_line_for_testfleet_works_beside_the_applications_own(application):
    advice = error_of(application, "from roundsman_kit import TestFleet")
    application.follow(advice)
    versions = application.versions
    assert [versions[name][:2] for name in ("redis", "openai")] == ["5.", "1."]
    assert versions["celery"] == "5.5.3"
    keys = {"OPENAI_API_KEY": "unused", "ANTHROPIC_API_KEY": "unused"}
    answer, *errors = application.python("-c", IN_A_TEST, env=os.environ | keys).splitlines()
    assert answer == "Hello."
    named = [re.findall(r"install 'roundsman\[(\w+)\] @ git\+file://", each) for each in errors]
    assert named == [["mcp"], ["azure"], ["bedrock"], ["vertex"]], errors


def brought_by(name, extra=""):
    """The installed packages that come with this one, and itself."""
    found = {canonicalize_name(name)}
    for each in map(Requirement, metadata.requires(name) or ()):
        if not each.marker or each.marker.evaluate({"extra": extra}):
            found |= brought_by(each.name)
    return found


@pytest.mark.parametrize(
    ("extra", "apart"), [("dispatcher", set()), ("worker", {"mcp", "django", "asgiref"})]
)
def test_each_server_imports_only_what_its_own_extra_brings(extra, apart):
    """The fleet above has both extras, so it would not notice."""
    graph = grimp.build_graph(f"roundsman_{extra}", include_external_packages=True, cache_dir=None)
    imported = {name for name in graph.modules if not name.startswith("roundsman")}
    brought, providers = brought_by("roundsman", extra), metadata.packages_distributions()
    assert apart == {
        name
        for name in imported - sys.stdlib_module_names
        if brought.isdisjoint(map(canonicalize_name, providers[name]))
    }


def test_the_manual_lists_every_extra():
    page = (ROOT / "docs/reference/installing.md").read_text()
    assert [extra for extra in EXTRAS if f"`{extra}`" not in page] == []
