"""Calls one wiring's `on_exhausted` hook from the halts topic on Kafka, at least once for each."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from threading import Event as Flag

import structlog
from confluent_kafka import KafkaException, TopicPartition

from lockgroove.core.model.durations import HOUR, MINUTE, SECOND
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.inbox import Inbox
from lockgroove.kafka.messages import offset_of, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.process.logs import where_raised
from lockgroove.runtime.exhaustion import Exhaustion, Hook
from lockgroove.runtime.timeouts import Finish
from lockgroove.wire.envelopes import HALT_RECORDS

_LOOKS_BACK = 1 * HOUR
"""On its first start. A new hook must not tell users of lineages that stopped weeks ago."""

log = structlog.get_logger()


class HookRunner:
    def __init__(
        self,
        hook: Hook,
        cluster: Cluster,
        names: Names,
        finish: Finish,
        context: Callable[[], Context],
        stopping: Flag,
    ) -> None:
        self._hook, self._cluster, self._names = hook, cluster, names
        self._finish, self._context, self._stopping = finish, context, stopping
        if not cluster.partition_counts().keys() >= {names.halts, names.journal}:
            raise LockgrooveError(
                f"the `on_exhausted` hook of {hook.wiring} cannot see {names.halts} and "
                f"{names.journal}; add the ACLs that `lockgroove acls --on-exhausted "
                f"{hook.wiring}` prints"
            )
        group = names.hook_group(hook.names[0])
        self._inbox = Inbox(cluster, group, lambda _: None, lets_go_slowly=True)
        self._journal = Reader(cluster, names.readers, seeks=True)
        self._at = names.halts, 0

    @property
    def ready(self) -> bool:
        return self._inbox.joined and not self._inbox.waiting

    def run(self) -> None:
        inbox = self._inbox
        try:
            inbox.subscribe([self._names.halts])
            while not self._stopping.is_set():
                batch = inbox.pull(100, 0.1)
                for message in batch.messages:
                    halt = HALT_RECORDS.decode(message.value())
                    if self._hook.takes(halt):
                        if not self._tell(Exhaustion.of(halt, self._names, self._journal.fetch)):
                            return
                        self._commit(offset_of(message) + 1)
                inbox.positions.update(batch.positions)
                if batch.messages:
                    self._commit(batch.positions[self._at])
                if inbox.waiting:
                    self._start()
        finally:
            self.close()

    def close(self) -> None:
        self._inbox.close()
        self._journal.close()

    def _start(self) -> None:
        at, cluster = self._at, self._cluster
        if found := self._inbox.committed([at]).get(at):
            offset = max(found.offset, cluster.start_offsets([at])[at])
        else:
            offset = cluster.offsets_since([at], wall_clock() - _LOOKS_BACK)[at]
            self._commit(offset)
        self._inbox.start(at, offset)

    def _tell(self, exhaustion: Exhaustion) -> bool:
        """Returns False if the runtime stopped first."""
        hook = self._hook
        for retry in range(hook.retries + 1):
            wait = min(hook.backoff * 2 ** (retry - 1), MINUTE) if retry else 0
            if self._stopping.wait(wait / SECOND):
                return False
            try:
                self._context().run(hook.call, exhaustion, self._finish)
            except Exception as error:
                is_final = retry == hook.retries
                (log.error if is_final else log.warning)(
                    "on_exhausted failed" + " and will be retried" * (not is_final),
                    wiring=hook.wiring,
                    root=exhaustion.root,
                    error=type(error).__name__,
                    at=where_raised(error),
                )
            else:
                break
        return True

    def _commit(self, offset: int) -> None:
        with suppress(KafkaException):  # It costs only a second call.
            offsets = [TopicPartition(*self._at, offset)]
            self._inbox.consumer.commit(offsets=offsets, asynchronous=False)
