"""A runtime's line to the judge of a deployment in memory, which answers at once."""

from concurrent.futures import Future
from threading import RLock

from lockgroove.core.model.verdict import Permit
from lockgroove.runtime.halts import Halts
from lockgroove.runtime.reporter import RENEW_EVERY, Reporter
from lockgroove.simulation.deployment import Deployment
from lockgroove.wire.outgoing import Outgoing


class MemoryLine:
    def __init__(self, deployment: Deployment, lock: RLock) -> None:
        self._deployment, self._lock = deployment, lock
        self._halts, self._halts_read = Halts(), 0
        self._reporters: list[Reporter] = []

    @property
    def halts(self) -> Halts:
        with self._lock:
            for halt in self._deployment.halts[self._halts_read :]:
                self._halts.note(halt)
                self._halts_read += 1
        return self._halts

    def now(self) -> int:
        return self._deployment.now

    def pause(self, duration: int) -> None:
        self.advance(self.now() + duration)

    def report(self, topic: str, note: Outgoing) -> None:
        with self._lock:
            self._deployment.post_to(topic, [note])

    def ask(self, topic: str, note: Outgoing, request: str, answer: Future[Permit]) -> None:
        with self._lock:
            self._deployment.post_to(topic, [note])
            permit = self._deployment.permits[-1]
        assert permit.request == request, "the judge answers every request"
        if not answer.done():
            answer.set_result(permit)

    def keep_alive(self, reporter: Reporter) -> None:
        with self._lock:
            self._reporters = [reporter, *self._running()]

    def advance(self, until: int) -> None:
        """Turn the clock during a call, which renews its lease as it would in production."""
        with self._lock:
            while self._running() and self.now() + RENEW_EVERY <= until:
                self._catch_up()
                self._deployment.advance(self.now() + RENEW_EVERY)
            self._catch_up()
            self._deployment.advance(until)

    def _catch_up(self) -> None:
        for reporter in self._running():
            reporter.catch_up()

    def _running(self) -> list[Reporter]:
        return [one for one in self._reporters if not one.is_over]
