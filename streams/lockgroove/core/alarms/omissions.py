"""What other settings would leave out of a payload, and whether that is only noise.

It is noise only if it is unmistakably a clock's reading or a request's id. Any other time or id may
be all that tells one piece of work from the next. So this takes no sample, and it keeps only hashes
of paths.
"""

from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from lockgroove.core.alarms import clocks, differences, fields

LeftOut = Literal["nothing", "noise", "data", "unknown", "progress"]
"""From the safest to leave out to the least. `unknown` is a time that may or may not be a clock."""

_BY_RISK: tuple[LeftOut, ...] = ("nothing", "noise", "data", "unknown", "progress")
_MOST_TIMES = 256  # of one payload
_MOST_LAPS = 8


class Omission:
    """What the second form of a payload lacks of the first."""

    def __init__(self, counted: Any, still_counted: Any, arrival: int | None) -> None:
        self._found: set[LeftOut] = {"nothing"}
        self._time_paths: set[int] = set()
        self._arrivals = [arrival]
        readings: list[float] = []
        self._readings = [readings]
        lost = {hash(path) for path, _, _ in differences.differing(counted, still_counted)}
        by_name = lru_cache(maxsize=256)(_by_name)
        for path, value in differences.leaves(counted) if lost else ():
            if hash(path) not in lost:
                continue
            if named := by_name(path):
                self._found.add(named)
            elif len(readings) == _MOST_TIMES:
                self._found.add("unknown")
            elif (reading := clocks.instant(value)) is None:
                self._found.add("data")
            else:
                self._time_paths.add(hash(path))
                readings.append(reading)

    @property
    def wants_laps(self) -> bool:
        return bool(self._time_paths) and len(self._arrivals) < _MOST_LAPS

    def add_lap(self, counted: Any, arrival: int) -> None:
        """A later event of the same type, which shows whether the times are clocks."""
        leaves = differences.leaves(counted)
        found = (clocks.instant(value) for path, value in leaves if hash(path) in self._time_paths)
        readings = list(islice((one for one in found if one is not None), _MOST_TIMES))
        if len(readings) == len(self._readings[0]):
            self._readings.append(readings)
            self._arrivals.append(arrival)

    def kind(self) -> LeftOut:
        times = map(self._kind_of_time, zip(*self._readings, strict=True))
        return max((*self._found, *times), key=_BY_RISK.index)

    def _kind_of_time(self, readings: tuple[float, ...]) -> LeftOut:
        pace = clocks.follows(readings, self._arrivals)
        if pace == "yes":
            return "noise"
        if len(readings) > 1 and len(set(readings)) == 1:
            return "data"
        return "progress" if pace == "no" else "unknown"


def _by_name(path: str) -> LeftOut | None:
    if fields.is_progress(path):
        return "progress"
    return "noise" if fields.is_a_request_id(path) else None
