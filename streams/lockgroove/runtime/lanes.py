"""Threads that call one handler. Events with one key share a lane, and so keep their order."""

from collections import deque
from collections.abc import Callable, Hashable
from threading import Condition, Thread
from typing import Generic, TypeVar

Job = TypeVar("Job")


class Lanes(Generic[Job]):
    def __init__(self, name: str, count: int, work: Callable[[Job], None]) -> None:
        self._work = work
        self._queues: list[deque[Job]] = [deque() for _ in range(count)]
        self._running: dict[int, Job] = {}
        self._changed = Condition()
        self._paused = self._closed = False
        self.failure: BaseException | None = None
        for lane in range(count):
            Thread(target=self._run, args=(lane,), name=f"{name}-{lane}", daemon=True).start()

    def submit(self, key: Hashable, job: Job) -> None:
        with self._changed:
            self._queues[hash(key) % len(self._queues)].append(job)
            self._changed.notify_all()

    def pause(self, *, paused: bool) -> None:
        with self._changed:
            self._paused = paused
            self._changed.notify_all()

    def withdraw(self, unwanted: Callable[[Job], bool], timeout: float) -> None:
        """Drop such jobs from the queues, and wait for those that are running."""
        with self._changed:
            self._queues = [deque(job for job in one if not unwanted(job)) for one in self._queues]
            self._changed.wait_for(lambda: not any(map(unwanted, self._running.values())), timeout)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _run(self, lane: int) -> None:
        while True:
            with self._changed:
                self._running.pop(lane, None)
                self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._closed or (self._queues[lane] and not self._paused)
                )
                if self._closed:
                    return
                job = self._running[lane] = self._queues[lane].popleft()
            try:
                self._work(job)
            except BaseException as error:  # The dispatcher raises it; the job stays unfinished.
                self.failure = error
                self.close()
