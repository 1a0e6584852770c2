"""One wiring's line to the judge on Kafka: it hears halts and permits, and keeps tries alive."""

import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from threading import Event as Flag
from threading import Lock, Thread, current_thread

import structlog
from confluent_kafka import KafkaException, Message

from lockgroove.core.correlation.joins import partition_for
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.model.verdict import HaltKind, Permit
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.sender import Sender
from lockgroove.runtime.halts import Halts
from lockgroove.runtime.reporter import Reporter
from lockgroove.wire.envelopes import HALT_RECORDS, PERMITS
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import Partition

_EVERY = 0.1
_REPORT_PATIENCE = 1.0
_NO_CALLS = HaltKind.NO_CALLS.encode()

log = structlog.get_logger()


class Listener:
    def __init__(self, cluster: Cluster, names: Names, wiring: str, sender: Sender) -> None:
        self._cluster, self._names, self._wiring, self._sender = cluster, names, wiring, sender
        self.halts = Halts()
        self.failure: BaseException | None = None
        self._reader: Reader | None = None
        self._hears_permits = False
        self._to_add: list[dict[Partition, int]] = []
        self._answers: dict[bytes, Future[Permit]] = {}
        self._reporters: set[Reporter] = set()
        self._opening, self._closed = Lock(), Flag()
        self._thread = Thread(target=self._run, name=f"{wiring}-listener", daemon=True)

    def open(self, *, with_permits: bool) -> None:
        """Returns once it has heard every halt so far. It may be called again."""
        with self._opening:
            if self._reader is None:
                self._reader = Reader(self._cluster, self._names.readers)
                self._hear_earlier_halts(self._reader)
                self._thread.start()
            if with_permits and not self._hears_permits:
                topic = self._names.permits
                ours = topic, partition_for(self._wiring, self._partitions_of(topic))
                # The client lets in one thread at a time, so the one that polls must add it.
                self._to_add.append(self._cluster.end_offsets([ours]))
                self._hears_permits = True

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join()
        if self._reader:
            self._reader.close()
        self._sender.flush(_REPORT_PATIENCE)

    def now(self) -> int:
        return wall_clock()

    def pause(self, duration: int) -> None:
        time.sleep(duration / 1000)

    def report(self, topic: str, note: Outgoing) -> None:
        self._post(topic, note, 0 if current_thread() is self._thread else _REPORT_PATIENCE)

    def ask(self, topic: str, note: Outgoing, request: str, answer: Future[Permit]) -> None:
        try:
            self.open(with_permits=True)
        except (KafkaException, LockgrooveError) as error:  # It is no failure of the handler's.
            self.failure = error
            return
        key = request.encode()
        if key not in self._answers:
            self._answers[key] = answer
            answer.add_done_callback(lambda _: self._answers.pop(key, None))
        self._post(topic, note, 0)

    def keep_alive(self, reporter: Reporter) -> None:
        self._reporters.add(reporter)

    def _post(self, topic: str, note: Outgoing, patience: float) -> None:
        try:
            self._sender.post(topic, note, patience)
        except (KafkaException, LockgrooveError) as error:
            log.warning("cannot write a note", wiring=self._wiring, error=str(error))

    def _hear_earlier_halts(self, reader: Reader) -> None:
        self._partitions_of(self._names.halts)
        at = [(self._names.halts, 0)]
        reader.add(self._cluster.start_offsets(at))
        for message in reader.catch_up(self._cluster.end_offsets(at)):
            self._hear(message)

    def _partitions_of(self, topic: str) -> int:
        if count := self._cluster.partition_counts().get(topic):
            return count
        raise LockgrooveError(
            f"Kafka has no topic {topic}, or hides it from {self._wiring}; run `lockgroove apply`, "
            "and add the ACLs that `lockgroove acls` prints"
        )

    def _run(self) -> None:
        assert self._reader, "`open` starts the thread"
        next_round = 0.0
        try:
            while not self._closed.is_set():
                if self._to_add:
                    self._reader.add(self._to_add.pop())
                for message in self._reader.poll(_EVERY):
                    self._hear(message)
                if time.monotonic() >= next_round:
                    self._keep_tries_alive()
                    next_round = time.monotonic() + _EVERY
        except BaseException as error:  # The dispatcher raises it.
            self.failure = error

    def _keep_tries_alive(self) -> None:
        for reporter in self._reporters.copy():
            if reporter.is_over:
                self._reporters.discard(reporter)
            else:
                reporter.catch_up()

    def _hear(self, message: Message) -> None:
        key = message.key() or b""
        if key == _NO_CALLS:
            self.halts.note(HALT_RECORDS.decode(message.value()))
        elif answer := self._answers.get(key):
            with suppress(InvalidStateError):  # The try has just ended.
                answer.set_result(PERMITS.decode(message.value()))
