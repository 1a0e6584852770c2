"""Durations as people write them ("90s", "1h30m"), and times as people read them."""

import re
from datetime import UTC, datetime, timedelta

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 36500 * DAY
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_PART = re.compile(r"(\d{1,15}(?:\.\d{1,6})?) ?(ms|[wdhms]) ?")


def parse_duration(text: object) -> int:
    """Milliseconds, from a number and a unit. A bare number is refused, as its unit is a guess."""
    if not isinstance(text, str) or not text.strip() or _PART.sub("", text.strip()):
        raise ValueError(
            f'{text!r} is not a duration; write a number and a unit in quotes, such as "30s", '
            '"10m", "12h" or "7d"'
        )
    total = round(sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text)))
    if not 0 < total <= LONGEST:
        raise ValueError(f"{text!r} is out of range; use between 1ms and 100 years")
    return total


def format_duration(duration: int) -> str:
    unit = next(unit for unit in ("d", "h", "m", "s", "ms") if duration % _UNITS[unit] == 0)
    return f"{duration // _UNITS[unit]}{unit}"


def as_datetime(time: int) -> datetime:
    return EPOCH + timedelta(milliseconds=time)


def from_datetime(moment: datetime) -> int:
    """A moment with no zone is taken as UTC."""
    zoned = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (zoned - EPOCH) // timedelta(milliseconds=1)


def format_time(time: int) -> str:
    return as_datetime(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")
