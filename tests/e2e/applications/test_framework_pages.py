"""The samples of the pages on Django and FastAPI, saved under the names that they give."""

import os
import re
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import psycopg

from tests.support.processes import ROOT

# The route runs against a `TestFleet`'s store, which then runs its job.
ROUTE_TEST = """
from fastapi.testclient import TestClient

import db, main
from support import support
from roundsman import Call, Say, Scripted
from roundsman_kit import TestFleet

db.Base.metadata.create_all(db.engine)


def test_route():
    with db.Session.begin() as session:
        session.add(db.Order(id=3, customer="carol", item="Desk"))
    with TestFleet(support, model=Scripted([Call("list_orders"), Say("A desk.")])) as fleet:
        main.agents = fleet.async_client
        web = TestClient(main.app)
        assert web.post("/chats", json={"text": ""}).json() == {"code": "invalid_prompt"}
        chat = web.post("/chats", json={"text": "What did I buy?"}).json()
        (order,) = fleet.wait(chat["run_id"]).actions[0].result
    assert chat["token"] and order["item"] == "Desk" and db.engine.pool.checkedout() == 0
"""


def samples(page):
    text = (ROOT / "docs/how-to" / page).read_text()
    return dict(re.findall(r"```python\n# (\S+\.py)\n(.*?)```", text, re.S))


def run_tests(folder, files, *arguments, **env):
    for name, source in files.items():
        (folder / name).write_text(source)
    command = [sys.executable, "-m", "pytest", *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_django_page(postgres, tmp_path):
    shutil.copytree(ROOT / "examples/django_shop", tmp_path, dirs_exist_ok=True)
    files, url = samples("django.md"), urlsplit(postgres.url)
    files["config/settings.py"] = (tmp_path / "config/settings.py").read_text() + files[
        "config/settings.py"
    ]
    server = {"PGHOST": url.hostname, "PGPORT": str(url.port), "PGUSER": url.username}
    assert "1 passed" in run_tests(tmp_path, files, "test_support.py", **server, PGDATABASE="page")


def test_the_fastapi_page(postgres, tmp_path):
    with psycopg.connect(postgres.url, autocommit=True) as database:
        database.execute("CREATE DATABASE fastapi_page")
    url = urlsplit(postgres.url)._replace(scheme="postgresql+psycopg", path="fastapi_page").geturl()
    own = {"auth.py": "current_customer = lambda: 'carol'", "test_route.py": ROUTE_TEST}
    files = samples("fastapi.md") | own
    assert "3 passed" in run_tests(tmp_path, files, "-p", "no:django", DATABASE_URL=url)
