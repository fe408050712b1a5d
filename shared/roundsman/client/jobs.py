"""Builds a job from what its submitter gave, and checks all of it before any is stored."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from roundsman.client.attachments import AttachmentLike, read_attachments
from roundsman.client.checks import check_room, checked_text, prompt_chars, scrubbed
from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.log import EarlierMessage, JobSubmitted
from roundsman.core.manifest import Manifest
from roundsman.core.moments import Moment, checked_moment
from roundsman.core.tags import checked_tags
from roundsman.core.tenants import DEFAULT_TENANT, MAX_PRIORITY, checked_tenant
from roundsman.core.values import Json, encodable, one_line, size_bytes, storable
from roundsman.runtime.scrubbing import Scrubber
from roundsman.runtime.tracing import traceparent

MAX_HISTORY = 1000


class JobOptions(TypedDict, total=False):
    """The keyword arguments of `submit`. One that is None counts as left out."""

    tenant: str | None
    data: Json
    idempotency_key: str | None
    limits: Mapping[str, Json] | None
    priority: int | None
    attachments: Sequence[AttachmentLike] | None
    tags: Mapping[str, str] | None
    model: str | None
    history: Sequence[Mapping[str, str]] | None
    start_at: Moment | None


class PreparedJob(NamedTuple):
    """A job that is ready to be stored, as the arguments of `Runs.submit`."""

    job: JobSubmitted
    idempotency_key: str | None
    files: Mapping[str, str]


def prepare_job(
    run_id: str, manifest: Manifest, prompt: object, options: Mapping[str, Any], scrubber: Scrubber
) -> PreparedJob:
    """`options` should be `JobOptions`, and may be anything. It blocks to read attachments."""
    given = _given(options)
    manifest = manifest.choosing(given.get("model"))
    limits = _checked_limits(asked := given.get("limits", {}), manifest.limits)
    key = checked_key(given.get("idempotency_key"))

    def masked(text: str) -> Any:
        return scrubbed(text, scrubber, manifest)

    tags = checked_tags(given.get("tags", {}))
    history = _checked_history(given.get("history", ()), limits)
    attached, files = read_attachments(given.get("attachments", ()), limits.max_payload_bytes)
    job = JobSubmitted(
        run_id=run_id,
        agent=manifest.name,
        queue=manifest.queue,
        tenant=checked_tenant(given.get("tenant", DEFAULT_TENANT)),
        prompt=masked(checked_text(prompt, "prompt", manifest, limits)),
        data=_checked_data(given.get("data"), limits),
        attachments=attached,
        priority=_checked_priority(given.get("priority", 0)),
        # Masking may have made a tag longer.
        tags=checked_tags({masked(name): masked(value) for name, value in tags.items()}),
        model=given.get("model"),
        history=tuple(EarlierMessage(role=role, content=masked(text)) for role, text in history),
        start_at_ms=checked_moment(given["start_at"], "start_at") if "start_at" in given else None,
        asked_limits={name: getattr(limits, name) for name in asked},
        limits=limits,
        versions=manifest.versions,
        traceparent=traceparent(),
    )
    beside = "history and attachments" if history else "attachments"
    check_room(prompt_chars(job), f"prompt, with its {beside},", manifest)
    return PreparedJob(job, key, files)


def checked_key(key: object) -> str | None:
    if key is None or (isinstance(key, str) and key):
        return key
    raise Rejected("invalid_key", "The idempotency key must be text, and not empty.")


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    for name in options:
        if name not in (known := JobOptions.__annotations__):
            message = f"A job has no option {one_line(str(name), 64)!r}. It has {', '.join(known)}."
            raise Rejected("invalid_job", message)
    return {name: value for name, value in options.items() if value is not None}


def _checked_limits(asked: object, agents: Limits) -> Limits:
    if not isinstance(asked, Mapping):
        raise Rejected("invalid_limits", 'The limits must be a dict, such as {"max_rounds": 5}.')
    wanted, allowed = agents.changed(asked), agents.tightest(asked)
    for name in asked:
        if getattr(wanted, name) != getattr(allowed, name):
            message = f"A job can only tighten limits, and {name} is {getattr(allowed, name)}."
            raise Rejected("invalid_limits", message)
    return allowed


def _checked_priority(priority: object) -> int:
    if isinstance(priority, int) and abs(priority) <= MAX_PRIORITY:
        return priority
    message = f"The priority must be a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}."
    raise Rejected("invalid_priority", message)


def _checked_data(data: object, limits: Limits) -> Json:
    try:
        data = storable(data)
    except ValueError as error:
        raise Rejected("invalid_data", f"The data must be JSON: {error}.") from None
    _check_size(size_bytes(data), "data", limits)
    return data


def _checked_history(history: object, limits: Limits) -> list[tuple[Any, str]]:
    """The role and the text of each message."""
    if not isinstance(history, list | tuple) or len(history) > MAX_HISTORY:
        message = f"The history must be a list of at most {MAX_HISTORY} messages."
        raise Rejected("invalid_history", message)
    said = []
    for number, each in enumerate(history, 1):
        if problem := _problem_with(each):
            raise Rejected("invalid_history", f"Message {number} of the history {problem}.")
        said.append((each["role"], encodable(each["content"])))
    _check_size(sum(size_bytes(text) for _, text in said), "history", limits)
    return said


def _problem_with(message: object) -> str | None:
    if not isinstance(message, Mapping) or message.keys() != {"role", "content"}:
        return 'must be a dict with only "role" and "content"'
    if message["role"] not in ("user", "assistant"):
        return 'must have the role "user" or "assistant"'
    if not isinstance(message["content"], str) or not message["content"].strip():
        return "must have text as its content"
    return None


def _check_size(size: int, label: str, limits: Limits) -> None:
    if size > (most := limits.max_payload_bytes):
        raise Rejected("too_large", f"The {label} is over the limit of {most} bytes.")
