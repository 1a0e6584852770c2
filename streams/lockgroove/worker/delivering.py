"""Runs the deliver stage on Kafka, from the moment that the deployment has an outbox."""

import time

import structlog

from lockgroove.core.model.verdict import Signal
from lockgroove.engine.deliver import DeliverStage
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import own_record, wall_clock
from lockgroove.kafka.prefetched import Batch
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import Output, Partition
from lockgroove.worker.own_records import OwnRecordsRunner
from lockgroove.worker.runner import Context
from lockgroove.worker.table import StagedTable

_FETCH_BYTES = 64 << 10  # The outbox may be in gzip, which opens four times as far as LZ4.

log = structlog.get_logger()


class DeliverRunner(OwnRecordsRunner):
    name = "deliver"
    waits_on_io = True
    avoids_a_topic_for = 10.0

    def __init__(self, context: Context, table: StagedTable) -> None:
        super().__init__(context, context.names.outbox, table, fetch_bytes=_FETCH_BYTES)
        self._is_open = False
        self._signals: list[Signal] = []

    @property
    def ready(self) -> bool:
        return super().ready or not self.context.has_outbox.is_set()

    def open(self) -> None:
        if self.context.has_outbox.is_set():
            self._controls = Controls(self.context.cluster, self.names)
            self._reader = Reader(self.context.cluster, self.names.readers)
            self._stage = DeliverStage(
                self._controls, self.store, self._reader.fetch, self.destinations
            )
            self._is_open = True
            self._controls.sync()
            super().open()

    def close(self) -> None:
        super().close()
        if self._is_open:
            self._controls.close()
            self._reader.close()

    def pull(self) -> Batch | None:
        while not self._is_open:
            if self.context.stopping.wait(0.1):
                return None
            self.last_alive = time.monotonic()
            self.open()
        return super().pull()

    def follow_controls(self) -> None:
        self._controls.poll()

    def has_timed_work(self) -> bool:
        return self._stage.has_work and bool(self.inbox.positions)

    def process(self, batch: Batch) -> list[Output]:
        # State is written with its partition's offset, which is also what fences a zombie.
        for at in ((self.topic, partition) for partition in self._stage.ready_partitions):
            batch.positions.setdefault(at, self.inbox.positions[at])
        if not batch.positions:
            batch.positions.update(self.inbox.positions)
        records = list(map(own_record, batch.messages))
        outputs, self._signals = self._stage.process(records, wall_clock())
        return outputs

    def after_commit(self, batch: Batch) -> None:
        super().after_commit(batch)
        self.context.metrics.count([], [], self._signals)
        for signal in self._signals:
            log.error("delivery trouble", trouble=signal.reason, detail=signal.detail)

    def after_abort(self) -> None:
        super().after_abort()
        self._stage.forget()

    def let_go(self, partitions: set[Partition]) -> None:
        super().let_go(partitions)
        self._stage.forget()

    def every_second(self) -> None:
        super().every_second()
        partitions = (partition for _, partition in self.inbox.positions)
        self.context.metrics.waiting.set(self._stage.look_around(partitions, wall_clock()))
