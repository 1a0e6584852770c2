"""A runner reads a batch for its stage, and commits the outputs in one Kafka transaction.

Its Kafka calls run one at a time, and only when its agent asks, so no transaction is ever open
during a rebalance callback.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicPartition

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.model.tokens import Keyring
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.inbox import Inbox
from lockgroove.kafka.messages import produce_all
from lockgroove.kafka.prefetched import Batch
from lockgroove.storage.rocksdb import DamagedStateError
from lockgroove.wire.records import Output, Partition
from lockgroove.worker.metrics import Metrics
from lockgroove.worker.transaction_calls import TransactionCalls

OUR_COMMIT = "lockgroove"
"""The metadata of our offset commits, which tells them from an operator's reset."""

_IDLE_COMMIT_EVERY = 5.0
_MOST_ABORTS_IN_A_ROW = 30
_ABORTS_IN_A_SPELL_WITHIN = 60.0

T = TypeVar("T")
log = structlog.get_logger()


@dataclass(frozen=True)
class Context:
    """What the runners of one worker share."""

    cluster: Cluster
    names: Names
    keyring: Keyring
    message_limit: int
    worker_id: str
    folder: Path
    batch_size: int
    metrics: Metrics
    stopping: Event
    has_outbox: Event = field(default_factory=Event)
    """Set once the deployment has one. Until then the deliver stage does nothing at all."""


class Runner(ABC):
    name: str
    waits_on_io = False
    """Whether `process` reads from Kafka, and so must not run on the event loop."""

    def __init__(self, context: Context, **inbox_options: Any) -> None:
        self.context = context
        self.names = context.names
        self.inbox = Inbox(context.cluster, self.names.of(self.name), self.let_go, **inbox_options)
        self.last_alive = time.monotonic()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=self.name)
        self._calls = TransactionCalls(self.name)
        self._uncommitted: set[Partition] = set()
        self._last_idle_commit = self._last_report = time.monotonic()
        self._aborts = 0
        self._first_abort = self._last_abort = 0.0

    async def on_thread(self, call: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, call, *arguments)

    @property
    def ready(self) -> bool:
        return self.inbox.joined and not self.inbox.waiting

    @property
    def last_progress(self) -> float:
        """A stage that keeps aborting is alive, and yet gets nowhere."""
        return self._first_abort if self._keeps_aborting(self.last_alive) else self.last_alive

    def open(self) -> None:
        self.open_producer()

    def open_producer(self, **settings: Any) -> None:
        # The id outlives the process, so a restart aborts at once what a kill left open.
        transactional_id = f"{self.inbox.group}.{self.context.worker_id}"
        self.producer = self.context.cluster.producer(transactional_id, **settings)

    def close(self) -> None:
        self.inbox.close()

    def pull(self) -> Batch | None:
        """The next batch, or None once the worker is stopping."""
        inbox = self.inbox
        while not self.context.stopping.is_set():
            self._keep_time()  # Before the read, as `every_second` may move a partition.
            batch = self.read(0 if inbox.waiting else 0.1)
            if inbox.waiting:
                for partition, offset in self.prepare(set(inbox.waiting)).items():
                    inbox.start(partition, offset)
                    self._uncommitted.add(partition)
            self.follow_controls()
            if batch.messages or self.has_timed_work():
                return batch
            if idle := self._idle_batch(batch):
                return idle
        return None

    def read(self, timeout: float) -> Batch:
        return self.inbox.pull(self.context.batch_size, timeout)

    def commit(self, batch: Batch, outputs: list[Output]) -> None:
        producer = self.producer
        offsets = [TopicPartition(*at, to, self.metadata(at)) for at, to in batch.positions.items()]
        try:
            # 1. Open the transaction.
            producer.begin_transaction()
            # 2. The outputs, and the changes of state that go with them.
            self.send(outputs)
            self.write_state(batch)
            # 3. The input's offsets. The group's generation in them is what fences a zombie.
            membership = self.inbox.consumer.consumer_group_metadata()
            self._calls.make(producer.send_offsets_to_transaction, offsets, membership)
            # 4. Commit.
            self._calls.make(producer.commit_transaction)
        except KafkaException as failure:
            self._abort(failure.args[0])
            return
        # 5. Only now may anything local reflect the batch.
        self._aborts = 0
        self.inbox.positions.update(batch.positions)
        self._uncommitted -= batch.positions.keys()
        self.after_commit(batch)

    def send(self, outputs: list[Output]) -> None:
        produce_all(self.producer, outputs)

    def metadata(self, partition: Partition) -> str:
        """For the commit of its offset."""
        return OUR_COMMIT

    @abstractmethod
    def prepare(self, waiting: set[Partition]) -> dict[Partition, int]:
        """Work toward reading newly assigned partitions. Returns where the ready ones start."""

    @abstractmethod
    def process(self, batch: Batch) -> list[Output]: ...

    @abstractmethod
    def write_state(self, batch: Batch) -> None:
        """Send the state that must commit with the batch."""

    def let_go(self, partitions: set[Partition]) -> None:
        self._uncommitted -= partitions

    def rebuild(self, damage: DamagedStateError) -> None:
        """Drop the current batch, and restore. No transaction is open."""
        raise damage

    def after_commit(self, batch: Batch) -> None: ...  # noqa: B027

    def after_abort(self) -> None: ...  # noqa: B027

    def follow_controls(self) -> None:  # noqa: B027
        """Called between batches, at least ten times a second when idle."""

    def every_second(self) -> None:
        self.context.metrics.lag.labels(self.name).set(self.inbox.lag())

    def has_timed_work(self) -> bool:
        return False

    def _keep_time(self) -> None:
        self.last_alive = time.monotonic()
        if self.last_alive - self._last_report >= 1:
            self._last_report = self.last_alive
            self.every_second()

    def _idle_batch(self, batch: Batch) -> Batch | None:
        """Now and then, commit positions that only moved over markers.

        If retention then empties the partition, a restart does not take that for a loss.
        """
        positions = self.inbox.positions
        self._uncommitted.update(at for at, to in batch.positions.items() if to != positions[at])
        positions.update(batch.positions)
        self._uncommitted &= positions.keys()  # A partition that is held has nothing to commit.
        if not self._uncommitted or self.last_alive - self._last_idle_commit < _IDLE_COMMIT_EVERY:
            return None
        self._last_idle_commit = self.last_alive
        return Batch([], {at: positions[at] for at in self._uncommitted})

    def _keeps_aborting(self, now: float) -> bool:
        return self._aborts > 0 and now - self._last_abort < _ABORTS_IN_A_SPELL_WITHIN

    def _abort(self, error: KafkaError) -> None:
        now = time.monotonic()
        if not self._keeps_aborting(now):
            self._first_abort = now
        self._last_abort = now
        self._aborts += 1
        log.warning("aborting a transaction", stage=self.name, error=error.str())
        try:
            if error.fatal() or self._aborts > _MOST_ABORTS_IN_A_ROW:
                raise KafkaException(error)
            self._calls.make(self.producer.abort_transaction)
        except KafkaException as failure:
            raise LockgrooveError(
                f"the {self.name} stage cannot commit: {failure.args[0].str()}. Nothing is lost; "
                "restart the worker to resume from the last commit"
            ) from None
        self.after_abort()
        self.inbox.rewind()
        self.context.stopping.wait(min(0.02 * 2**self._aborts, 2))
