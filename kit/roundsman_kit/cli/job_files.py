"""Reads a file of jobs: one JSON object on each line."""

import io
import json
import re
from typing import Any, NamedTuple

from roundsman import Rejected
from roundsman.core.values import Json, read_json
from roundsman.store.batches import MAX_JOBS

_NOT_DECODED = re.compile("[\udc80-\udcff]")


class JobFile(NamedTuple):
    name: str
    jobs: list[Json]
    lines: list[int]
    """The line of each job, from 1."""

    def refusal(self, code: str, line: int, why: str) -> Rejected:
        return Rejected(code, f"{self.name}, line {line}: {why} No job was started.")


def read_jobs(source: Any, name: str) -> JobFile:
    """Read a binary stream. It may have a byte order mark, any line endings, and blank lines."""
    file, line, stream = JobFile(name, [], []), 0, io.BufferedReader(source)
    encoding = json.detect_encoding(stream.peek(4)[:4])  # PowerShell writes UTF-16
    try:
        for line, text in enumerate(io.TextIOWrapper(stream, encoding, "surrogateescape"), 1):
            if _NOT_DECODED.search(text):
                raise file.refusal("invalid_job", line, "It is not UTF-8.")
            # Files that were joined have a mark at the start of each.
            if text := text.lstrip("\ufeff").rstrip():
                if len(file.jobs) == MAX_JOBS:
                    raise file.refusal(
                        "too_large", line, f"A batch takes {MAX_JOBS:,} jobs at most."
                    )
                file.jobs.append(read_json(text))
                file.lines.append(line)
    except UnicodeError:
        raise Rejected("invalid_job", f"{name} is not whole {encoding} text.") from None
    except json.JSONDecodeError as error:
        why = f"It is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
        raise file.refusal("invalid_job", line, why) from None
    except ValueError as error:
        raise file.refusal("invalid_job", line, f"It is not JSON: {error}.") from None
    return file
