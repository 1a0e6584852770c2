"""The two sliding windows. Each keeps numbered entries, so a test is one read whatever the limit:
an event fits if the entry `limit` places back has left the window.
"""

from lockgroove.core.judge import expiry
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import WindowEntry, subject_key
from lockgroove.core.model.store import u64
from lockgroove.core.policy.topology import Rate, Window


class SubjectWindow:
    """One wiring's delivered events for one subject."""

    def __init__(self, case: Case, limit: Window) -> None:
        self._case = case
        self._limit = limit
        self._head = subject_key(case.stamp.subject)
        self._count = case.state.read(self._head, int) or 0
        latest = self._entry(self._count - 1)
        self._time = max(case.arrived, latest.time) if latest else case.arrived

    def is_full(self) -> bool:
        oldest = self._entry(self._count - self._limit.events)
        return oldest is not None and self._time - oldest.time < self._limit.per

    def latest(self, most: int) -> list[int]:
        entries = map(self._entry, range(max(self._count - most, 0), self._count))
        return [entry.offset for entry in entries if entry]

    def add(self) -> None:
        case = self._case
        case.state.write(self._head + u64(self._count), WindowEntry(self._time, case.offset))
        case.state.write(self._head, self._count + 1)
        due = self._time + self._limit.per
        expiry.schedule_forgetting(case.state, due, case.stamp.subject, self._count)

    def _entry(self, number: int) -> WindowEntry | None:
        return self._case.state.read(self._head + u64(number), WindowEntry) if number >= 0 else None


class RateWindow:
    """When each of a lineage's delivered events may start to be handled."""

    def __init__(self, case: Case, rate: Rate) -> None:
        self._case = case
        self._rate = rate
        self._now = max(case.arrived, case.lineage.paced_from)
        back = case.lineage.total.events - rate.events
        oldest = case.state.read(self._key(back), int) if back >= 0 else None
        self.start = self._now if oldest is None else max(self._now, oldest + rate.per)
        self.wait = self.start - self._now

    def is_full(self) -> bool:
        """Whether the event would wait too long.

        A release is a burst of the operator's making. Its events wait their turn however long that
        takes, and until the queue is empty, later events may wait that much longer too.
        """
        over = self.wait - self._rate.longest_wait
        return over > 0 and self._case.released_at is None and over > self._queued_by_releases()

    def add(self, *, paced: bool) -> None:
        case = self._case
        case.lineage.paced_from = self._now
        case.state.write(self._key(case.lineage.total.events), self.start if paced else self._now)
        if paced and case.released_at is not None and self.wait > self._queued_by_releases():
            case.state.write(case.paths.prefix + b"x", self.wait)
        elif not self.wait and case.lineage.holds_refusal and self._queued_by_releases():
            case.state.store.delete(case.paths.prefix + b"x")

    def _queued_by_releases(self) -> int:
        return self._case.state.read(self._case.paths.prefix + b"x", int) or 0

    def _key(self, number: int) -> bytes:
        return b"%bw%b" % (self._case.paths.prefix, u64(number))
