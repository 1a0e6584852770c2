"""Makes a transaction's blocking calls, and notices one that never returns.

When a broker goes away, librdkafka may never return from sending offsets, whatever the timeout.
The stage would sit on its partitions, and SIGTERM would wait for it. So the calls are made on a
thread that nothing waits for.
"""

from collections.abc import Callable
from functools import partial
from queue import Empty, SimpleQueue
from threading import Thread

from confluent_kafka import KafkaException

from lockgroove.core.model.errors import LockgrooveError

_MOST_RETRIES = 30
_CALL_TIMEOUT, _OVERDUE_AFTER = 10, 15  # seconds, for one try


class TransactionCalls:
    def __init__(self, stage: str) -> None:
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._failures: SimpleQueue[BaseException | None] = SimpleQueue()
        Thread(target=self._serve, name=f"{stage}-transactions", daemon=True).start()

    def make(self, call: Callable[..., object], *arguments: object) -> None:
        """Adds a timeout to the arguments, and tries again where the client says that it may."""
        for attempt in range(1, _MOST_RETRIES + 1):
            self._calls.put(partial(call, *arguments, _CALL_TIMEOUT))
            if (failure := self._wait_for(call.__name__)) is None:
                return
            may_pass = isinstance(failure, KafkaException) and failure.args[0].retriable()
            if not may_pass or attempt == _MOST_RETRIES:
                raise failure

    def _wait_for(self, name: str) -> BaseException | None:
        # Counted in steps, so that a frozen process is not overdue.
        for _ in range(_OVERDUE_AFTER):
            try:
                return self._failures.get(timeout=1)
            except Empty:
                continue
        raise LockgrooveError(
            f"the Kafka client is stuck in {name}, as it can be when a broker goes away. "
            "Nothing is lost; restart the worker to resume from the last commit"
        )

    def _serve(self) -> None:
        while True:
            try:
                self._calls.get()()
            except BaseException as failure:
                self._failures.put(failure)
            else:
                self._failures.put(None)
