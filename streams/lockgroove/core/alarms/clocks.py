"""Tells a clock from a time that is data. A clock follows the times at which the events arrived."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from lockgroove.core.fingerprint.jsonvalue import scalar_text
from lockgroove.core.model.durations import DAY, HOUR, MINUTE, SECOND

_LAG = 5 * SECOND  # between reading a clock and the event's arrival, however fast the loop
_ZONE_STEP, _FURTHEST_ZONE = 15 * MINUTE, 14 * HOUR
# A cut-off may lie some way back, and an expiry far ahead. A backfill lies further back.
_MOST_BEHIND, _MOST_AHEAD = 400 * DAY, 20 * 366 * DAY

_ISO = re.compile(r"\d{4}-?\d\d-?\d\d[T ]\d\d.{2,32}")
_HTTP = re.compile(r"(\w{3,9}, )?\d\d?[ -]\w{3}[ -]\d{2,4} \d\d:.{2,24}")
_NUMBER = re.compile(r"\d{1,20}(\.\d{1,12})?(e-?\d\d?)?")
_MILLISECONDS_IN_UNIT = (1e3, 1, 1e-3, 1e-6)
_EPOCHS = (1e12, 4e12)  # 2001 to 2096, so that only one unit fits


def instant(value: Any) -> float | None:
    """In milliseconds, if the value looks like a time. One with no zone is read as UTC."""
    text = scalar_text(value) or ""
    if _NUMBER.fullmatch(text):
        readings = (float(text) * unit for unit in _MILLISECONDS_IN_UNIT)
        return next((one for one in readings if _EPOCHS[0] <= one < _EPOCHS[1]), None)
    try:
        if _ISO.fullmatch(text):
            parsed = datetime.fromisoformat(text.removesuffix(" UTC").partition("[")[0])
        elif _HTTP.fullmatch(text):
            parsed = parsedate_to_datetime(text)
        else:
            return None
        return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp() * SECOND
    except (ValueError, OverflowError):
        return None


def follows(
    readings: Sequence[float], arrivals: Sequence[int | None]
) -> Literal["yes", "no", "unknown"]:
    """Whether the readings, one for each event, keep pace with the events."""
    times = [one for one in arrivals if one is not None]
    if len(times) < len(readings):
        return "unknown"
    offsets = [reading - time for reading, time in zip(readings, times, strict=True)]
    elapsed = _range(times)
    if not elapsed:
        # A trace with no times puts every event at one instant.
        is_now = not _range(readings) and abs(offsets[0]) <= _LAG
        return "yes" if is_now else "unknown"
    tick = 1 if any(one % SECOND for one in readings) else SECOND
    drift = _range(offsets) - tick
    if drift > max(_LAG, elapsed * 2 / 3):
        return "no"
    # A daily job's date keeps pace too, and says which day's work this is.
    are_dates = _range(readings) and not any((one - readings[0]) % DAY for one in readings)
    if are_dates or not -_MOST_BEHIND <= offsets[0] <= _MOST_AHEAD:
        return "unknown"
    if drift <= elapsed / 3 and elapsed >= max(SECOND, 2 * tick):
        return "yes"
    # Jitter hides the pace of a fast loop, but a clock still tells the present time.
    runs_ahead = _range(readings) > 2 * elapsed + tick + SECOND / 10
    return "yes" if all(map(_is_a_zone, offsets)) and not runs_ahead else "unknown"


def _range(values: Sequence[float]) -> float:
    return max(values) - min(values)


def _is_a_zone(offset: float) -> bool:
    zone = round(offset / _ZONE_STEP) * _ZONE_STEP
    return abs(zone) <= _FURTHEST_ZONE and abs(offset - zone) <= _LAG
