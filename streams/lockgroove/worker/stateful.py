"""Runs a stage that has a table, whose partitions follow those of its input."""

from collections import Counter
from pathlib import Path
from typing import Any

import structlog

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.prefetched import Batch
from lockgroove.storage.rocksdb import DamagedStateError
from lockgroove.wire.records import Partition
from lockgroove.worker.changelog import Changelog
from lockgroove.worker.runner import OUR_COMMIT, Context, Runner
from lockgroove.worker.table import PartitionStore, StagedTable

_MOST_REBUILDS = 3  # of one partition by one process; more means a failing disk

log = structlog.get_logger()


class StatefulRunner(Runner):
    def __init__(self, context: Context, topic: str, table: StagedTable, **options: Any) -> None:
        super().__init__(context, **options)
        self.topic = topic
        self.table = table
        self.changelog = Changelog(
            context.cluster,
            self.names.changelog(self.name),
            self.names.readers,
            table,
            context.folder / self.name,
        )
        self._committed: dict[int, tuple[int, bool]] = {}
        self._rebuilds: Counter[Path] = Counter()

    def store(self, partition: int) -> PartitionStore:
        return PartitionStore(self.table, partition)

    def open(self) -> None:
        super().open()
        self.inbox.subscribe([self.topic])

    def close(self) -> None:
        super().close()
        self.changelog.close()

    def pull(self) -> Batch | None:
        while True:
            try:
                return super().pull()
            except DamagedStateError as damage:
                self.rebuild(damage)

    def rebuild(self, damage: DamagedStateError) -> None:
        # A batch may be half staged or half stored, so every partition starts again as if newly
        # assigned. The intact ones have only that batch to catch up on.
        self._rebuilds[damage.folder] += 1
        if self._rebuilds[damage.folder] > _MOST_REBUILDS:
            raise LockgrooveError(f"{damage}. Rebuilding the state did not help; check the disk")
        log.warning("rebuilding damaged state", error=str(damage))
        inbox = self.inbox
        for at in list(inbox.positions):
            inbox.hold(at)
            inbox.waiting.add(at)
        self.let_go(set(inbox.waiting))

    def prepare(self, waiting: set[Partition]) -> dict[Partition, int]:
        if new := {at for at in waiting if at[1] not in self.changelog.restoring}:
            # The barrier. If the last owner's transaction has offsets, this waits for its end;
            # if it has none yet, the group's new generation will refuse them.
            committed = self.inbox.committed(new)
            for at in new:
                found = committed.get(at)
                ours = found is not None and found.metadata == OUR_COMMIT
                self._committed[at[1]] = (found.offset if found else 0), ours
            self.changelog.open(partition for _, partition in new)
        return {(self.topic, done): self._start_of(done) for done in self.changelog.restore_some()}

    def let_go(self, partitions: set[Partition]) -> None:
        super().let_go(partitions)
        for _, partition in partitions:
            self.changelog.close_partition(partition)

    def write_state(self, batch: Batch) -> None:
        for (_, partition), position in batch.positions.items():
            self.changelog.write(self.producer, partition, position)

    def after_commit(self, batch: Batch) -> None:
        for _, partition in batch.positions:
            self.changelog.store(partition)

    def after_abort(self) -> None:
        self.changelog.roll_back()

    def every_second(self) -> None:
        super().every_second()
        self.context.metrics.state_bytes.labels(self.name).set(self.changelog.size())

    def _start_of(self, partition: int) -> int:
        """The state says where to read from, so that winding the group back repeats nothing."""
        position, (committed, ours) = self.changelog.position(partition), self._committed[partition]
        if committed <= position:
            return position
        if ours:
            raise LockgrooveError(
                f"the changelog has lost data: {self.changelog.topic} partition {partition} has "
                f"state up to offset {position}, but records up to {committed} were judged. "
                "Continuing would reset counters. To start over, give the topology a new `name`"
            )
        # An operator may skip what has been deleted, and nothing else.
        at = (self.topic, partition)
        start = max(position, min(committed, self.context.cluster.start_offsets([at])[at]))
        if start > position:
            log.warning("skipping deleted records", topic=self.topic, at=(partition, start))
        return start
