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
    assert [path.name for path in outside if re.search(r"\.db\b", path.read_text())] == []


def test_no_folder_is_too_full_to_read():
    files = [*SOURCE, *STORE.rglob("*.lua")]
    sizes = Counter(path.parent for path in files if path.name != "__init__.py")
    assert {folder.name: size for folder, size in sizes.items() if size > MOST_FILES} == {}


def test_every_reason_has_advice_and_a_headline():
    assert ADVICE.keys() == HEADLINES.keys() == set(REASONS)


@pytest.mark.parametrize("module", ["roundsman", "roundsman_kit.cli"])
def test_the_client_and_the_command_start_with_no_sdk_and_no_framework(module):
    heavy = "{'openai', 'anthropic', 'fastapi', 'starlette', 'celery', 'kombu', 'genai_prices'}"
    code = f"import sys, {module}; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
