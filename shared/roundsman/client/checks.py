"""Checks a prompt, a message or a reviewer's edit before any of it is stored."""

from collections.abc import Iterator

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.log import JobSubmitted, MessageReceived
from roundsman.core.manifest import Manifest
from roundsman.core.rules.handoffs import checked_name
from roundsman.core.secret_paths import JsonPath, leaves, misplaced_mask, secrets_in, value_at
from roundsman.core.state.conversation import FIRST_CHARS_PER_TOKEN
from roundsman.core.values import Json, as_text, encodable, one_line, size_bytes
from roundsman.runtime.scrubbing import MASK, Scrubber, keys_in

PROMPT_AND_MESSAGE_SHARE = 1.25
"""A prompt and a message together may take this much of the room for a prompt."""


def checked_text(text: object, label: str, manifest: Manifest | None, limits: Limits) -> str:
    """A prompt or a message: refused if it is too long, and never cut."""
    if not isinstance(text, str) or not text.strip():
        raise Rejected(f"invalid_{label}", f"The {label} must be text, and not empty.")
    text = encodable(text)
    if size_bytes(text) > limits.max_payload_bytes:
        message = f"The {label} is over the limit of {limits.max_payload_bytes} bytes."
        raise Rejected("too_large", message)
    check_room(len(text), label, manifest)
    return text


def prompt_chars(job: JobSubmitted) -> int:
    """The size of the history, prompt and attachments, which are in every request of the run."""
    in_files = sum(file.token_estimate for file in job.attachments) * FIRST_CHARS_PER_TOKEN
    return job.chars + int(in_files)


def checked_message(
    text: str, by: str, job: JobSubmitted, manifest: Manifest | None, scrubber: Scrubber
) -> MessageReceived:
    """A person's message, whether it is sent to a run or given with a resolution."""
    if manifest and job.model in manifest.models:
        manifest = manifest.choosing(job.model)
    text = checked_text(text, "message", manifest, manifest.limits if manifest else Limits())
    if manifest and manifest.max_prompt_chars:
        room = int(manifest.max_prompt_chars * PROMPT_AND_MESSAGE_SHARE) - prompt_chars(job)
        if len(text) > room:
            why = f"Beside the prompt, the model's window has room for {max(0, room)} characters."
            raise Rejected("prompt_too_long", why)
    return MessageReceived(text=scrubbed(text, scrubber, manifest), by=checked_name(by))


def check_room(chars: int, label: str, manifest: Manifest | None) -> None:
    room = manifest.max_prompt_chars if manifest else None
    if room is not None and chars > room:
        message = (
            f"The {label} takes {chars} characters, and the model's window has room for {room}."
        )
        raise Rejected("prompt_too_long", message)


def scrubbed(written: Json, scrubber: Scrubber, manifest: Manifest | None) -> Json:
    """What a person wrote, with this process's secrets and the agent's API keys masked.

    A decision's `arguments` go to a tool and must not change, so a secret in them is refused.
    """
    keys = keys_in(as_text(written), manifest.key_digests) if manifest else []
    masked = scrubber.knowing(keys).json(written)
    if isinstance(written, dict) and masked.get("arguments") != written.get("arguments"):
        message = "The edit holds a secret, and an edit is stored as it is: take the secret out."
        raise Rejected("invalid_arguments", message)
    return masked


def check_edit(
    tool: str, arguments: dict[str, Json], manifest: Manifest | None, shown: dict[str, Json]
) -> None:
    """Refuse an edit that would store a secret or could not run. `shown` is what was edited."""
    from roundsman.authoring.schemas import validator_of  # jsonschema is slow to import

    schema = manifest.tool_schemas.get(tool) if manifest else None
    secret = secrets_in(arguments, schema)
    if schema is None:
        # With no schema, only a field that was shown in the clear is known to be no secret.
        secret = dict(_unknown_or_masked(arguments, shown))
    for path, value in secret.items():
        if value != MASK:
            message = f"{_dotted(path)} is secret or unknown to {tool}: leave a secret as {MASK}."
            raise Rejected("invalid_arguments", message)
    if (moved := misplaced_mask(arguments, shown)) is not None:
        message = f"{MASK} stands for a secret: leave {_dotted(moved)} as it was, or remove it."
        raise Rejected("invalid_arguments", message)
    masked = {path for path, value in leaves(arguments) if MASK in as_text(value)}
    for problem in validator_of(schema or {}).iter_errors(arguments):
        if tuple(problem.absolute_path) not in masked:
            why = one_line(problem.message, 200)
            raise Rejected("invalid_arguments", f"The arguments do not fit {tool}: {why}.")


def _unknown_or_masked(edited: Json, shown: Json) -> Iterator[tuple[JsonPath, Json]]:
    def field(path: JsonPath) -> JsonPath:
        return tuple(0 if isinstance(step, int) else step for step in path)

    before = [(field(path), value) for path, value in leaves(shown) if value is not None]
    clear = {at for at, _ in before} - {at for at, value in before if value == MASK}
    for path, value in leaves(edited):
        if field(path) not in clear and value != value_at(shown, path):
            yield path, value


def _dotted(path: JsonPath) -> str:
    return ".".join(map(str, path)) or "the arguments"
