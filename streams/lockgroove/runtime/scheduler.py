"""Decides which of a handler's events runs next. It has no threads and reads no clock.

`Lanes` drives it in production, and `Driver` in tests. The rules:

- At most `concurrency` jobs have started, and a job keeps its place between its tries.
- Jobs with one key run one at a time, in order. A paced job joins the queue when its time comes.
- A page goes first, even before its own key's jobs, and may use the place of one that is waiting.
- A crowd's jobs queue apart, and all crowds together get every other turn, so that a runaway
  lineage cannot hold up everyone else. Other jobs run as they came.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from itertools import count
from typing import Generic, NamedTuple, TypeVar

Job = TypeVar("Job")

PAGES = "pages"
"""Given as the crowd of a must-deliver event."""


class Turn(NamedTuple, Generic[Job]):
    number: int
    key: Hashable
    crowd: str | None
    job: Job


class Scheduler(Generic[Job]):
    def __init__(self, concurrency: int) -> None:
        self.paused = False
        """No job starts while it is set. Those that have started go on."""
        self._concurrency = concurrency
        self._numbers = count()
        self._paced: list[tuple[int, Turn[Job]]] = []
        self._ready: OrderedDict[str | None, list[Turn[Job]]] = OrderedDict()
        """A heap of the jobs that may start, for each crowd, in the order of their turns."""
        self._behind: dict[Hashable, deque[Turn[Job]] | None] = {}
        """For each key that has a job ready or started, those that must wait for it."""
        self._started: dict[int, Turn[Job]] = {}
        self._deferred: list[tuple[int, Turn[Job]]] = []
        self._last_was_a_crowd = True

    def submit(
        self, key: Hashable, crowd: str | None, job: Job, not_before: int | None = None
    ) -> None:
        turn = Turn(next(self._numbers), (PAGES, key) if crowd == PAGES else key, crowd, job)
        if not_before:
            heapq.heappush(self._paced, (not_before, turn))
        else:
            self._enqueue(turn)

    def take(self, now: int) -> Turn[Job] | None:
        """The job to work on, if there is one. Then `finish` or `defer` it."""
        while self._paced and self._paced[0][0] <= now:
            self._enqueue(heapq.heappop(self._paced)[1]._replace(number=next(self._numbers)))
        is_page_ready = PAGES in self._ready and not self.paused
        if is_page_ready and len(self._started) - len(self._deferred) < self._concurrency:
            turn = self._pop_ready(PAGES)
        elif self._deferred and self._deferred[0][0] <= now:
            return heapq.heappop(self._deferred)[1]
        elif self._ready and not self.paused and len(self._started) < self._concurrency:
            turn = self._pop_ready(self._whose_turn())
        else:
            return None
        self._started[turn.number] = turn
        return turn

    def defer(self, turn: Turn[Job], until: int) -> None:
        heapq.heappush(self._deferred, (until, turn))

    def finish(self, turn: Turn[Job]) -> None:
        del self._started[turn.number]
        if behind := self._behind[turn.key]:
            self._set_ready(behind.popleft())
        else:
            del self._behind[turn.key]

    def next_due(self) -> int | None:
        """When `take` may next have a job, if nothing else happens."""
        return min((heap[0][0] for heap in (self._paced, self._deferred) if heap), default=None)

    def has_started(self, wanted: Callable[[Job], bool]) -> bool:
        return any(wanted(turn.job) for turn in self._started.values())

    def withdraw(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        """Take out, and return, such jobs as have not started."""
        queues = (*self._ready.values(), *self._behind.values())
        queued = sorted(turn for queue in queues for turn in queue or ())
        self._ready.clear()
        self._behind = {turn.key: None for turn in self._started.values()}
        for turn in queued:
            if not unwanted(turn.job):
                self._enqueue(turn)
        return [one.job for one in (*queued, *_remove(self._paced, unwanted)) if unwanted(one.job)]

    def withdraw_deferred(self, unwanted: Callable[[Job], bool]) -> list[Job]:
        """Take out, and return, such jobs as are waiting for their next try."""
        turns = _remove(self._deferred, unwanted)
        for turn in turns:
            self.finish(turn)
        return [turn.job for turn in turns]

    def _enqueue(self, turn: Turn[Job]) -> None:
        if turn.key not in self._behind:
            self._behind[turn.key] = None  # Most keys never need a deque, which is large.
            self._set_ready(turn)
        elif behind := self._behind[turn.key]:
            behind.append(turn)
        else:
            self._behind[turn.key] = deque([turn])

    def _set_ready(self, turn: Turn[Job]) -> None:
        heapq.heappush(self._ready.setdefault(turn.crowd, []), turn)

    def _whose_turn(self) -> str | None:
        ready = self._ready
        crowd = next((one for one in ready if one is not None), None)
        if self._last_was_a_crowd and None in ready:
            crowd = None
        self._last_was_a_crowd = crowd is not None
        return crowd

    def _pop_ready(self, crowd: str | None) -> Turn[Job]:
        ready = self._ready
        turn = heapq.heappop(ready[crowd])
        if ready[crowd]:
            ready.move_to_end(crowd)
        else:
            del ready[crowd]
        return turn


def _remove(heap: list[tuple[int, Turn[Job]]], unwanted: Callable[[Job], bool]) -> list[Turn[Job]]:
    removed = [turn for _, turn in heap if unwanted(turn.job)]
    heap[:] = sorted(entry for entry in heap if not unwanted(entry[1].job))
    return removed
