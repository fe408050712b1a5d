import io

import pytest

from roundsman import Rejected
from roundsman_kit.cli import job_files

TEXT = '\n{"prompt": "blå\u2028bær"}\n  \n{"prompt": "b"}'


def read(data):
    return job_files.read_jobs(io.BytesIO(data), "jobs.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_marks_line_endings_and_blank_lines_change_no_job_and_no_line(encoding, newline):
    file = read(TEXT.replace("\n", newline).encode(encoding))
    assert (file.jobs, file.lines) == ([{"prompt": "blå\u2028bær"}, {"prompt": "b"}], [2, 4])


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b'{"prompt": "a",}', "not JSON: .* at column"),
        (b'{"prompt": "bl\xe5"}', "not UTF-8"),
        (b'{"prompt": "a", "data": NaN}', "not a JSON number"),
        (b'{"prompt": "a", "prompt": "b"}', "given twice"),
    ],
)
def test_a_bad_line_is_named(line, why):
    with pytest.raises(Rejected, match=f"^jobs.jsonl, line 3: .*{why}"):
        read(b'{"prompt": "a"}\r\n\r\n' + line)


def test_reading_stops_at_the_first_job_too_many(monkeypatch):
    monkeypatch.setattr(job_files, "MAX_JOBS", 2)
    with pytest.raises(Rejected, match="line 3: A batch takes 2 jobs at most"):
        read(b"{}\n{}\n{}\nnot JSON")
