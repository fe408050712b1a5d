"""Every link, anchor and source path that the docs give leads somewhere."""

import re

import pytest

from tests.support.processes import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
FOLDERS = "benchmarks|deploy|dispatcher|docs|examples|kit|shared|tests|worker"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each relative link."""
    for link in re.findall(r"\]\((?!\w+://)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@each_page
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


@each_page
def test_source_paths_and_modules_exist(page):
    text = page.read_text()
    paths = re.findall(rf"(?<![\w/.])(?:{FOLDERS})/[\w./-]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    modules = re.findall(r"-m ((?:tests|benchmarks)[\w.]*)", text)
    places = [ROOT / module.replace(".", "/") for module in modules]
    assert [p for p in places if not (p.is_dir() or p.with_suffix(".py").exists())] == []


def test_a_link_to_source_names_its_file_and_what_is_in_it():
    """As in "`run_round` in [`round/__init__.py`](...)"."""
    page = ROOT / "docs/architecture.md"
    found = re.findall(r"(?:`([\w.]+)` in )?\[`([^`]+)`\]\((\.\./[^)]+)\)", page.read_text())
    assert found
    for name, label, path in found:
        assert path.endswith(label)
        for word in filter(None, name.split(".")):
            assert re.search(rf"\b{word}\b", (page.parent / path).read_text()), (name, path)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(ROOT / "README.md")}
    assert set((ROOT / "docs").rglob("*.md")) - listed == set()


def test_the_round_is_quoted_as_it_is_written():
    (quoted,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S
    )
    source = (ROOT / "worker/roundsman_worker/round/loop.py").read_text()
    assert " ".join(quoted.split()) in " ".join(source.split())
