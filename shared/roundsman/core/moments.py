"""The points in time that users give, such as when a job starts."""

from datetime import UTC, date, datetime, time, timedelta

from roundsman.core.errors import Rejected

Moment = datetime | date | str
"""A time with its zone, or a date for midnight in UTC, or either as ISO 8601 text."""

LAST_YEAR = 2999

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DATE_CHARS = len("2027-01-31")


def checked_moment(moment: object, name: str) -> int:
    """The moment in milliseconds since 1970, rounded up. `name` is the argument that held it."""
    try:
        if isinstance(moment, str):
            moment = (datetime if len(moment) > _DATE_CHARS else date).fromisoformat(moment)
    except ValueError:
        moment = None
    if not isinstance(moment, date):
        message = f"{name} must be a date or a time, such as 2027-01-31T09:00:00Z."
        raise Rejected("invalid_time", message)
    if not isinstance(moment, datetime):
        moment = datetime.combine(moment, time(), UTC)
    if moment.utcoffset() is None:
        message = f"{name} needs a time zone: give it a tzinfo, or end it with Z or an offset."
        raise Rejected("invalid_time", message)
    if moment.year > LAST_YEAR:
        raise Rejected("invalid_time", f"{name} must not be after the year {LAST_YEAR}.")
    return max(0, -((_EPOCH - moment) // timedelta(milliseconds=1)))
