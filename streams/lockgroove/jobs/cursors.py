"""Which items are new. A cursor is a time, or the id of the last item."""

from collections.abc import Sequence

from msgspec.structs import replace

from lockgroove.jobs.ledger import Work
from lockgroove.jobs.records import Head, Seen


class TimeCursor:
    """Ties are offered again, and the handled set tells which of them are new."""

    def __init__(self, time: int, now: int, since: int | None = None) -> None:
        self.floor: int | None = time
        self._time, self._now = time, now
        self._from = time if since is None else since

    def admits(self, work: Work) -> bool:
        assert work.time is not None, "a run refuses such an item"
        # It stays behind an item from the future, or those of the time between would be lost.
        if self._time < work.time <= self._now and self._from <= self._time:
            self.floor = max(self.floor or 0, work.time)
        return work.time >= self._from

    def advance(self, head: Head, handled: list[tuple[str, Seen]]) -> Head:
        self.floor = max(self.floor or 0, head.time or 0)
        # Once the ties have been handled for a whole window, no more of them are to come.
        ties = [seen.until for _, seen in handled if seen.time == self.floor]
        if ties and all(until is not None and until <= self._now for until in ties):
            self.floor += 1
        return replace(head, time=self.floor)


class IdCursor:
    """Goes by time where the last item is listed with one, else by number, else by the list."""

    def __init__(self, head: Head, works: Sequence[Work], now: int, since: int | None) -> None:
        last_id = head.last_id
        last = None if last_id in (None, "") else str(last_id)
        timed = all(work.time is not None for work in works)
        numbered = all(_is_number(id) for id in (last or "0", *(work.id for work in works)))
        ordered = list(works)
        if numbered:
            ordered.sort(key=lambda work: int(work.id))
        elif timed:
            ordered.sort(key=lambda work: work.time or 0)

        place = next((at for at, work in enumerate(ordered) if work.id == last), None)
        if numbered and last is not None:
            new = [work for work in ordered if int(work.id) > int(last)]
        else:  # A list without the last item is one that starts after it.
            new = ordered if place is None else ordered[place + 1 :]
        self.is_lost = bool(works) and last is not None and place is None and not numbered
        self._new = {work.id for work in new if last or (work.time or now) >= (head.began or 0)}
        self._now = now
        self._last = new[-1] if new else None
        self._as_number = isinstance(last_id, int)
        self._since = since
        self.floor: int | None = None
        if timed and not numbered and place is not None:
            self.floor = ordered[place].time
            self._new |= {work.id for work in works if work.time == self.floor} - {last}

    def admits(self, work: Work) -> bool:
        backfilled = self._since is not None and (work.time or 0) >= self._since
        return backfilled or work.id in self._new

    def advance(self, head: Head, handled: list[tuple[str, Seen]]) -> Head:
        if self._last is None:
            return replace(head, last_id="", began=self._now) if head.last_id is None else head
        id = self._last.id
        self.floor = self._last.time
        return replace(head, last_id=int(id) if self._as_number and _is_number(id) else id)


def _is_number(id: str) -> bool:
    return id.isascii() and id.isdecimal() and len(id) <= 40
