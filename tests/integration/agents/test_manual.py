import re

import pytest

from tests.support.processes import ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize(
    "page", ["reference/agents.md", "reference/endings.md", "how-to/testing.md"]
)
def test_the_examples_run_and_their_assertions_hold(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL))
    assert "assert " in code
    names = {"__name__": "example"}
    exec(code, names)
    for name, example_test in names.items():
        if name.startswith("test_"):
            example_test()
