"""Rules of the source's shape that import-linter cannot state."""

import re
import subprocess
import sys
from collections import Counter

import pytest

from roundsman.core.log.states import REASONS
from roundsman.core.views.runbook import ADVICE
from roundsman_dispatcher.console.rendering import HEADLINES
from tests.support.processes import ROOT
from tests.support.scripts import SCRIPTS, STORE

PACKAGES = ("shared", "worker", "dispatcher", "kit")
SOURCE = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
MOST_FILES = 20


def test_each_script_is_run_from_exactly_one_place():
    text = "".join(path.read_text() for path in STORE.rglob("*.py"))
    assert Counter(re.findall(r'db\.run\(\s*"([\w/]+)"', text)) == Counter(SCRIPTS)


def test_only_the_store_talks_to_redis():
    outside = [path for path in SOURCE if STORE not in path.parents]
    assert outside
    assert [
        path.name for path in outside if re.search(r"(?<!django)\.db\b", path.read_text())
    ] == []


def test_no_folder_is_too_full_to_read():
    files = [*SOURCE, *STORE.rglob("*.lua")]
    sizes = Counter(path.parent for path in files if path.name != "__init__.py")
    assert {folder.name: size for folder, size in sizes.items() if size > MOST_FILES} == {}


def test_every_reason_has_advice_and_a_headline():
    assert ADVICE.keys() == HEADLINES.keys() == set(REASONS)


@pytest.mark.parametrize(
    ("start", "needless"),
    [
        ("from roundsman import Agent, tool", {"redis", "roundsman.store", "rich"}),
        ("from roundsman import Client", {"rich"}),
        ("import roundsman_kit.cli", set()),
    ],
)
def test_a_start_loads_no_sdk_no_framework_and_nothing_needless(start, needless):
    heavy = {"openai", "anthropic", "fastapi", "starlette", "celery", "kombu", "genai_prices"}
    heavy |= {"structlog", "jsonschema", "fsspec", "aiohttp", *needless}
    code = f"import sys; {start}; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
