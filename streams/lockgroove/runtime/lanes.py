"""Threads that call one handler: one job of a key at a time, in order, and crowds in turns.

Ordinary jobs run as they came. A crowd's jobs queue apart, and all crowds together get every other
turn, so that a runaway lineage cannot stand before everyone else.
"""

import heapq
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from itertools import count
from threading import Condition, Thread
from typing import Generic, NamedTuple, TypeVar

Job = TypeVar("Job")


class _Place(NamedTuple, Generic[Job]):
    number: int
    key: Hashable
    crowd: str | None
    job: Job


class Lanes(Generic[Job]):
    def __init__(self, name: str, lanes: int, work: Callable[[Job], None]) -> None:
        self._work = work
        self._numbers = count()
        self._free: OrderedDict[str | None, list[_Place[Job]]] = OrderedDict()
        """A heap of the jobs that may start, for each crowd, in the order of their turns."""
        self._behind: dict[Hashable, deque[_Place[Job]] | None] = {}
        """For each key that has a job free or running, those that must wait for it."""
        self._running: dict[int, _Place[Job]] = {}
        self._changed = Condition()
        self._paused = self._closed = False
        self.failure: BaseException | None = None
        for lane in range(lanes):
            Thread(target=self._run, args=(lane,), name=f"{name}-{lane}", daemon=True).start()

    def submit(self, key: Hashable, crowd: str | None, job: Job) -> None:
        with self._changed:
            self._queue(_Place(next(self._numbers), key, crowd, job))
            self._changed.notify_all()

    def pause(self, *, paused: bool) -> None:
        with self._changed:
            self._paused = paused
            self._changed.notify_all()

    def withdraw(self, unwanted: Callable[[Job], bool], timeout: float) -> list[Job]:
        """Take such jobs out of the queues and return them, and wait for those that are running."""
        with self._changed:
            queues = (*self._free.values(), *self._behind.values())
            waiting = sorted(place for queue in queues for place in queue or ())
            self._free.clear()
            self._behind = {place.key: None for place in self._running.values()}
            for place in waiting:
                if not unwanted(place.job):
                    self._queue(place)
            self._changed.notify_all()
            self._changed.wait_for(
                lambda: not any(unwanted(place.job) for place in self._running.values()), timeout
            )
            return [place.job for place in waiting if unwanted(place.job)]

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _queue(self, place: _Place[Job]) -> None:
        if place.key not in self._behind:
            self._behind[place.key] = None  # Most keys never need a deque, which is large.
            self._set_free(place)
        elif behind := self._behind[place.key]:
            behind.append(place)
        else:
            self._behind[place.key] = deque([place])

    def _set_free(self, place: _Place[Job]) -> None:
        heapq.heappush(self._free.setdefault(place.crowd, []), place)

    def _take_turn(self, *, after_a_crowd: bool) -> _Place[Job]:
        free = self._free
        crowd = next((one for one in free if one is not None), None)
        if after_a_crowd and None in free:
            crowd = None
        place = heapq.heappop(free[crowd])
        if free[crowd]:
            free.move_to_end(crowd)
        else:
            del free[crowd]
        return place

    def _release(self, key: Hashable) -> None:
        if behind := self._behind[key]:
            self._set_free(behind.popleft())
        else:
            del self._behind[key]

    def _run(self, lane: int) -> None:
        after_a_crowd = True
        while True:
            with self._changed:
                if finished := self._running.pop(lane, None):
                    self._release(finished.key)
                    self._changed.notify_all()
                self._changed.wait_for(lambda: self._closed or (self._free and not self._paused))
                if self._closed:
                    return
                place = self._running[lane] = self._take_turn(after_a_crowd=after_a_crowd)
            after_a_crowd = place.crowd is not None
            try:
                self._work(place.job)
            except BaseException as error:  # The dispatcher raises it; the job stays unfinished.
                self.failure = error
                self.close()
