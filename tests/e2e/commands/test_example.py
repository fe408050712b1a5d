"""examples/files.py, through the whole fleet and tool by tool."""

import runpy

import pytest

from roundsman import ToolError
from tests.support.processes import ROOT
from tests.support.provider import PROTOCOLS, Answer, Call, Provider

EXAMPLE = str(ROOT / "examples" / "files.py")


def diligent_reader(seen):
    match seen.texts("result"):
        case []:
            return Answer("Let me look.", calls=[Call("search", {"query": "hotel"})])
        case [hit]:
            return Answer(calls=[Call("read_file", {"name": hit.partition(":")[0]})])
        case [_, page]:
            return Answer(next(line for line in page.splitlines() if "hotel" in line))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.long
def test_it_answers_on_each_protocol(shell, protocol):
    with Provider(diligent_reader) as provider:
        model = provider.model(protocol)
        chosen = {"FILES_MODEL": model.spec, "FILES_BASE_URL": model.base_url}
        result = shell("run", EXAMPLE, "files", "What may a hotel cost?", **chosen)
    assert (result.returncode, result.stderr, provider.refusals) == (0, "", [])
    lines = result.stdout.splitlines()
    assert lines[:2] == ["Let me look.", '> search(query="hotel")']
    assert "A hotel may cost up to 140 euros a night." in lines


@pytest.fixture
def tools(tmp_path, monkeypatch):
    folder = tmp_path / "folder"
    (folder / ".git").mkdir(parents=True)
    for hidden in ("../outside.txt", ".env", ".git/config"):
        (folder / hidden).write_text("password")
    for name, target in {"out": "../outside.txt", "in": ".env", "up": "..", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    (folder / "image").write_bytes(b"\x89PNG\0password")
    (folder / "big.txt").write_text("filler " * 10_000 + "\nthe needle")
    (folder / "windows.txt").write_bytes("Café\r\n".encode("utf-8-sig"))
    monkeypatch.setenv("FILES_FOLDER", str(folder))
    example = runpy.run_path(EXAMPLE)
    return example["search"], example["read_file"]


@pytest.mark.parametrize(
    "name",
    ["../outside.txt", ".env", ".git/config", "out", "in", "up/outside.txt", "loop", "image", "\0"],
)
@pytest.mark.long
def test_only_the_folders_visible_text_is_read(tools, name):
    _, read_file = tools
    with pytest.raises(ToolError):
        read_file(name)


@pytest.mark.long
def test_search_sees_only_that_too(tools):
    search, _ = tools
    assert search("password") == "Nothing matches. The files are: big.txt, image, windows.txt"


@pytest.mark.long
def test_big_files_and_those_from_windows(tools):
    search, read_file = tools
    assert len(read_file("big.txt")) < 4100
    assert search("needles") == "big.txt: the needle"
    assert read_file("windows.txt") == "Café\n"
