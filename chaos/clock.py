"""The run's time limit, which bounds every wait."""

import time
from collections.abc import Callable
from threading import Event


class GaveUpError(Exception):
    pass


class Clock:
    def __init__(self, limit: float) -> None:
        self._began, self._limit = time.monotonic(), limit
        self._stopped = Event()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def running(self) -> bool:
        return not self._stopped.is_set() and self.elapsed < self._limit

    def stop(self) -> None:
        """End every wait, on every thread."""
        self._stopped.set()

    def sleep(self, seconds: float) -> None:
        self._stopped.wait(min(seconds, max(self._limit - self.elapsed, 0)))

    def wait_for(self, what: str, condition: Callable[[], object], every: float = 0.05) -> None:
        while not condition():
            if not self.running:
                raise GaveUpError(f"gave up waiting for {what}")
            self.sleep(every)
