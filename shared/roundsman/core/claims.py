"""Who is working on a handoff, so that two people do not look into it at once."""

from collections.abc import Iterator

from roundsman.core.errors import Rejected
from roundsman.core.log import Claimed
from roundsman.core.run import Run

MAX_NAME_CHARS = 200


def claim(run: Run, packet_id: str, by: str, take_over: bool) -> Iterator[Claimed]:
    check_open(run, packet_id, None if take_over else by)
    if run.claimed_by != by:
        yield Claimed(by=checked_name(by))


def release(run: Run, packet_id: str, by: str) -> Iterator[Claimed]:
    check_open(run, packet_id, by)
    if run.claimed_by is not None:
        yield Claimed(by=by, released=True)


def check_open(run: Run, packet_id: str, to: str | None) -> None:
    """Raise unless the handoff is open, and is nobody's but `to`'s."""
    if run.ending is None or run.ending.packet_id != packet_id or not run.handoff_open:
        raise Rejected("handoff_closed", f"Packet {packet_id} has no open handoff.")
    if to is not None and run.claimed_by not in (None, to):
        raise Rejected("claimed", f"{run.claimed_by} has claimed packet {packet_id}.")


def checked_name(by: object) -> str:
    if isinstance(by, str) and by.isprintable() and 0 < len(by) <= MAX_NAME_CHARS:
        return by
    raise Rejected("invalid_name", f"`by` must be 1 to {MAX_NAME_CHARS} printable characters.")
