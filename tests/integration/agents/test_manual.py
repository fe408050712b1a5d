import re

import pytest

from tests.support.processes import ROOT

DOCS = ROOT / "docs" / "reference"


@pytest.mark.parametrize("page", ["agents.md", "endings.md"])
def test_the_examples_run_and_their_assertions_hold(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    assert "assert " in code
    names = {"__name__": "example"}
    exec(code, names)
    for name, example_test in names.items():
        if name.startswith("test_"):
            example_test()
