"""The two sliding windows. Each keeps numbered entries, so a test is one read whatever the limit:
an event fits if the entry `limit` places back has left the window.
"""

from lockgroove.core import expiry
from lockgroove.core.case import Case
from lockgroove.core.state import Visit, subject_key, u64
from lockgroove.core.topology import Rate, Window


class SubjectWindow:
    """One wiring's delivered events for one subject."""

    def __init__(self, case: Case, limit: Window) -> None:
        self._case = case
        self._limit = limit
        self._head = subject_key(case.stamp.subject)
        self._count = case.state.read(self._head, int) or 0
        latest = self._visit(self._count - 1)
        self._time = max(case.arrived, latest.time) if latest else case.arrived

    def is_full(self) -> bool:
        oldest = self._visit(self._count - self._limit.events)
        return oldest is not None and self._time - oldest.time < self._limit.per

    def latest(self, most: int) -> list[int]:
        visits = map(self._visit, range(max(self._count - most, 0), self._count))
        return [visit.offset for visit in visits if visit]

    def add(self) -> None:
        case = self._case
        case.state.write(self._head + u64(self._count), Visit(self._time, case.offset))
        case.state.write(self._head, self._count + 1)
        due = self._time + self._limit.per
        expiry.schedule_forgetting(case.state, due, case.stamp.subject, self._count)

    def _visit(self, number: int) -> Visit | None:
        return self._case.state.read(self._head + u64(number), Visit) if number >= 0 else None


class RateWindow:
    """When each of a lineage's delivered events was let go."""

    def __init__(self, case: Case, rate: Rate) -> None:
        self._case = case
        self._now = max(case.arrived, case.lineage.paced_from)
        back = case.lineage.total.events - rate.events
        oldest = case.state.read(self._key(back), int) if back >= 0 else None
        self.release = self._now if oldest is None else max(self._now, oldest + rate.per)
        self.wait = self.release - self._now

    def add(self, *, paced: bool) -> None:
        lineage = self._case.lineage
        lineage.paced_from = self._now
        release = self.release if paced else self._now
        self._case.state.write(self._key(lineage.total.events), release)

    def _key(self, number: int) -> bytes:
        return b"%bw%b" % (self._case.paths.prefix, u64(number))
