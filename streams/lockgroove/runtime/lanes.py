"""The threads that call one handler, in the order that its `Scheduler` gives, by the wall clock."""

from collections.abc import Callable, Hashable
from threading import Condition, Thread
from typing import Generic

from lockgroove.kafka.messages import wall_clock
from lockgroove.runtime.scheduler import Job, Scheduler, Turn


class Lanes(Generic[Job]):
    def __init__(self, name: str, lanes: int, work: Callable[[Job], int | None]) -> None:
        """`work` returns how long to wait before it is given the job again, or None when done."""
        self._work = work
        self._scheduler = Scheduler[Job](lanes)
        self._changed = Condition()
        self._closed = False
        self.failure: BaseException | None = None
        for lane in range(lanes):
            Thread(target=self._run, name=f"{name}-{lane}", daemon=True).start()

    def submit(
        self, key: Hashable, crowd: str | None, job: Job, not_before: int | None = None
    ) -> None:
        with self._changed:
            self._scheduler.submit(key, crowd, job, not_before)
            self._changed.notify_all()

    def pause(self, *, paused: bool) -> None:
        with self._changed:
            self._scheduler.paused = paused
            self._changed.notify_all()

    def withdraw(self, unwanted: Callable[[Job], bool], *, deferred: bool = False) -> list[Job]:
        """Take out such jobs as have not started, and with `deferred` those between two tries."""
        with self._changed:
            scheduler = self._scheduler
            withdrawn = (scheduler.withdraw_deferred if deferred else scheduler.withdraw)(unwanted)
            self._changed.notify_all()
            return withdrawn

    def has_started(self, wanted: Callable[[Job], bool]) -> bool:
        with self._changed:
            return self._scheduler.has_started(wanted)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        while turn := self._next_turn():
            wait = None
            try:
                wait = self._work(turn.job)
            except BaseException as error:  # The dispatcher raises it; the job stays unfinished.
                self.failure = error
                self.close()
            with self._changed:
                if wait is None:
                    self._scheduler.finish(turn)
                else:
                    self._scheduler.defer(turn, wall_clock() + wait)
                self._changed.notify_all()

    def _next_turn(self) -> Turn[Job] | None:
        with self._changed:
            while not self._closed:
                now = wall_clock()
                if turn := self._scheduler.take(now):
                    return turn
                due = self._scheduler.next_due()
                self._changed.wait(None if due is None else (due - now) / 1000)
        return None
