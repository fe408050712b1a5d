"""Reading, writing and editing. All of it runs in the sandbox, where a link cannot lead out."""

from io import BytesIO

from roundsman.authoring.tools import ToolError
from roundsman_worker.tools.sandbox.workspace import Workspace, with_values

MAX_EDITED_BYTES = 10_000_000

_IS_A_FILE = '[ -f "$path" ] || { echo "$path is not a file." >&2; exit 1; }\n'
_READ = _IS_A_FILE + 'exec <"$path" && tail -n "+$line" | head -c "$bytes"'
# A new file takes the old one's place, so that a crash leaves one or the other.
_WRITE = """set -e
path=$(realpath -m -- "$path")
[ ! -e "$path" ] || [ -f "$path" ] || { echo "$path is not a file."; exit 1; }
mkdir -p -- "${path%/*}/"
draft=$(mktemp -p "${path%/*}/" .draft-XXXXXX)
trap 'rm -f -- "$draft"' EXIT
cat >"$draft"
if [ -e "$path" ]; then chmod --reference="$path" "$draft"; else chmod 644 "$draft"; fi
mv -fT -- "$draft" "$path"
"""


async def read(workspace: Workspace, path: str, first_line: int) -> str:
    most = workspace.resources.output_bytes
    found = await _bytes_of(workspace, path, first_line, most + 1)
    if len(found) <= most:
        return _as_text(found)
    if lines := found[: found.rfind(b"\n", 0, most) + 1]:
        next_line = first_line + lines.count(b"\n")
        return f"{_as_text(lines)}[There is more: read on from line {next_line}.]"
    return f"{_as_text(found[:most])}\n[Line {first_line} is cut here: it is too long to show.]"


async def write(workspace: Workspace, path: str, content: bytes) -> None:
    await workspace.must(with_values(_WRITE, path=path), content)


async def edit(workspace: Workspace, path: str, old: str, new: str) -> None:
    """On bytes, so that the rest of the file stays exactly as it is, whatever its encoding."""
    content = await _bytes_of(workspace, path, 1, MAX_EDITED_BYTES + 1)
    if len(content) > MAX_EDITED_BYTES:
        raise ToolError(f"{path} is over {MAX_EDITED_BYTES // 10**6} MB: change it in the shell.")
    before, after = old.encode(), new.encode()
    if content[: content.find(b"\n") + 1].endswith(b"\r\n"):  # the model was shown bare newlines
        after = _with_crlf(after)
        before = _with_crlf(before) if _with_crlf(before) in content else before
    start = content.find(before)
    if start < 0:
        raise ToolError(f"That text is not in {path}.")
    if content.find(before, start + 1) >= 0:
        raise ToolError(f"That text is in {path} more than once: give more of what is around it.")
    await write(workspace, path, content.replace(before, after))


async def _bytes_of(workspace: Workspace, path: str, line: int, most: int) -> bytes:
    found, script = BytesIO(), with_values(_READ, path=path, line=str(line), bytes=str(most))
    await workspace.take(script, found, most + 2000)  # with room for an error's message
    return found.getvalue()


def _as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def _with_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
