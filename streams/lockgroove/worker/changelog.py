"""A table's changelog: writes it inside the transaction, and restores partitions from it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

import structlog
from confluent_kafka import KafkaError, Message, Producer, TopicCollection

from lockgroove.core.model.durations import DAY
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.messages import partition_of, produce, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.topics import topic_settings
from lockgroove.storage.rocksdb import Checkpoint, Replica
from lockgroove.wire.records import Output
from lockgroove.worker.table import StagedTable

_POSITION = b"\x00position"
_RECORDS_PER_STEP = 20_000

log = structlog.get_logger()


class Changelog:
    def __init__(
        self, cluster: Cluster, topic: str, group: str, table: StagedTable, folder: Path
    ) -> None:
        self._cluster = cluster
        self.topic = topic
        self._replicas = table.replicas
        self._folder = folder
        self._reader = Reader(cluster, group)
        self._topic_id = ""
        self._written: dict[int, int] = {}
        self.restoring: dict[int, Checkpoint] = {}
        """For each partition being restored, the checkpoint that it is heading for."""

    def open(self, partitions: Iterable[int]) -> None:
        """Begin to restore. Call it only once the last owner's transaction is over."""
        ends = self._cluster.end_offsets((self.topic, partition) for partition in partitions)
        self._topic_id, tombstone_life = self._describe()
        for at, end in ends.items():
            replica = self._replicas[at[1]] = Replica(self._folder / str(at[1]))
            have, goal = replica.checkpoint, Checkpoint(self._topic_id, end, wall_clock())
            if have and (flaw := _flaw(have, goal, tombstone_life)):
                log.warning("rebuilding state", table=self.topic, partition=at[1], why=flaw)
                replica.wipe()
            if replica.checkpoint is None:
                replica.apply((), Checkpoint(self._topic_id, 0, goal.time))
            self.restoring[at[1]] = goal
            self._reader.add({at: _checkpoint(replica).offset})

    def restore_some(self) -> list[int]:
        """Do a bounded amount of restoring, so that the caller keeps polling. Returns the done."""
        changes: dict[int, list[tuple[bytes, bytes | None]]] = defaultdict(list)
        for message in self._reader.poll(0.02, _RECORDS_PER_STEP):
            changes[partition_of(message)[1]].append((message.key() or b"", message.value()))
        done = []
        for partition, goal in list(self.restoring.items()):
            replica, at = self._replicas[partition], (self.topic, partition)
            offset = self._reader.positions[at]
            if offset >= goal.offset:
                replica.apply(changes[partition], Checkpoint(goal.topic_id, offset, goal.time))
                self._reader.remove([at])
                del self.restoring[partition]
                done.append(partition)
            elif partition in changes:
                since = _checkpoint(replica).time
                replica.apply(changes[partition], Checkpoint(goal.topic_id, offset, since))
        return done

    def position(self, partition: int) -> int:
        """The input offset that the partition's state stands at."""
        return int.from_bytes(self._replicas[partition].get(_POSITION) or b"")

    def write(self, producer: Producer, partition: int, position: int) -> None:
        """Send the staged writes. The position goes last, and its offset is the next checkpoint."""
        replica = self._replicas[partition]
        topic, queue = self.topic, producer.produce
        for key, value in replica.staged.items():
            try:
                queue(topic, value, key, partition)
            except BufferError:
                produce(producer, Output(topic, value, key, partition))
        value = position.to_bytes(8)
        replica.stage(_POSITION, value)
        produce(producer, Output(self.topic, value, _POSITION, partition), self._noter(partition))

    def store(self, partition: int) -> None:
        """The transaction has committed."""
        replica = self._replicas[partition]
        checkpoint = Checkpoint(self._topic_id, self._written.pop(partition) + 1, wall_clock())
        replica.apply(replica.staged.items(), checkpoint)
        replica.unstage()

    def roll_back(self) -> None:
        self._written.clear()
        for replica in self._replicas.values():
            replica.unstage()

    def close_partition(self, partition: int) -> None:
        self.restoring.pop(partition, None)
        self._reader.remove([(self.topic, partition)])
        if replica := self._replicas.pop(partition, None):
            replica.close()

    def close(self) -> None:
        for partition in list(self._replicas):
            self.close_partition(partition)
        self._reader.close()

    def size(self) -> int:
        return sum(replica.size() for replica in self._replicas.values())

    def _noter(self, partition: int) -> Callable[[KafkaError | None, Message], None]:
        def note(error: KafkaError | None, message: Message) -> None:
            if error is None:
                # A retried write may come back with no offset; replaying a little is harmless.
                known = _checkpoint(self._replicas[partition]).offset - 1
                self._written[partition] = max(message.offset() or 0, known)

        return note

    def _describe(self) -> tuple[str, int]:
        if self._cluster.is_mock:
            return str(self._cluster.metadata().cluster_id), DAY
        topics = TopicCollection([self.topic])
        found = self._cluster.admin.describe_topics(topics, request_timeout=TIMEOUT)[self.topic]
        settings = topic_settings(self._cluster, [self.topic])[self.topic]
        # A broker that does not show it, or never drops tombstones, is taken to be like Kafka.
        tombstone_life = int(settings.get("delete.retention.ms", DAY))
        return str(found.result().topic_id), tombstone_life if tombstone_life >= 0 else DAY


def _checkpoint(replica: Replica) -> Checkpoint:
    checkpoint = replica.checkpoint
    assert checkpoint, "an open replica always has one"
    return checkpoint


def _flaw(have: Checkpoint, goal: Checkpoint, tombstone_life: int) -> str | None:
    if have.topic_id != goal.topic_id:
        return "the local state was built from another changelog with the same name"
    if have.offset > goal.offset:
        return "the local state is ahead of the changelog"
    only_a_marker_is_new = goal.offset - have.offset <= 1
    if goal.time - have.time > tombstone_life and not only_a_marker_is_new:
        return "the local state may have missed deletions that have since been compacted away"
    return None
