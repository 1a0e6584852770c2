"""A group member that keeps its own positions, and reads a partition only once told where from."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import structlog
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.messages import offset_of, partition_of
from lockgroove.kafka.reader import raise_if_lasting
from lockgroove.wire.records import Partition

log = structlog.get_logger()


class Batch(NamedTuple):
    messages: list[Message]
    positions: dict[Partition, int]
    """Where each partition stands after these messages."""


class Inbox:
    def __init__(
        self, cluster: Cluster, group: str, on_revoke: Callable[[set[Partition]], None]
    ) -> None:
        """`on_revoke` is called from within `pull` and `close`, before the partitions move on."""
        self.group = group
        self._cluster = cluster
        self._let_go = on_revoke
        self.consumer = cluster.consumer(
            group, enable_partition_eof=True, auto_offset_reset="error"
        )
        self.joined = False
        self.waiting: set[Partition] = set()
        """Assigned, and paused until `start`."""
        self.positions: dict[Partition, int] = {}
        """The partitions being read. The owner moves a position on once it has taken a batch."""
        self._rebalanced = False

    def subscribe(self, topics: Iterable[str]) -> None:
        self.consumer.subscribe(
            sorted(topics), on_assign=self._on_assign, on_revoke=self._on_revoke
        )

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, TopicPartition]:
        """The group's offsets. The broker holds this back while a transaction has some pending."""
        wanted = [TopicPartition(*at) for at in partitions]
        found = self.consumer.committed(wanted, timeout=4 * TIMEOUT)
        if error := next((one.error for one in found if one.error), None):
            raise KafkaException(error)
        return {(one.topic, one.partition): one for one in found if one.offset >= 0}

    def start(self, partition: Partition, offset: int) -> None:
        self._seek(partition, offset)
        self.consumer.resume([TopicPartition(*partition)])
        self.waiting.discard(partition)
        self.positions[partition] = offset

    def hold(self, partition: Partition) -> int:
        """Stop reading a partition until `start`. Returns its position."""
        self.consumer.pause([TopicPartition(*partition)])
        return self.positions.pop(partition)

    def pull(self, most: int, timeout: float) -> Batch:
        self._rebalanced = False
        first = self.consumer.poll(timeout)
        fetched = [] if first is None else [first, *self.consumer.consume(most - 1, 0)]
        batch = Batch([], {})
        if self._rebalanced:
            # Some of what was fetched may be from before a partition changed hands.
            self.rewind()
            return batch
        reading, (messages, positions) = self.positions, batch
        for message in fetched:
            at, error = partition_of(message), message.error()
            if error is None:
                if at in reading:
                    positions[at] = offset_of(message) + 1
                    messages.append(message)
            elif error.code() != KafkaError._PARTITION_EOF:
                self._on_error(error, at)
            elif at in reading:
                # The end of a partition lies past its last transaction marker.
                positions[at] = offset_of(message)
        return batch

    def rewind(self) -> None:
        for partition, offset in self.positions.items():
            self._seek(partition, offset)

    def lag(self) -> int:
        behind = 0
        for at, position in self.positions.items():
            _, end = self.consumer.get_watermark_offsets(TopicPartition(*at), cached=True)
            behind += max(end - position, 0)
        return behind

    def close(self) -> None:
        self.consumer.close()

    def _on_assign(self, consumer: Consumer, partitions: list[Any]) -> None:
        # Never park a partition at a logical offset such as the end. If the broker's answer comes
        # after our seek, librdkafka asks again and moves there, past records that were not read.
        # The number should be in range, as the client may fetch once before the pause.
        starts = {(one.topic, one.partition): 0 for one in partitions}
        with suppress(KafkaException, LockgrooveError):
            starts |= self._cluster.start_offsets(starts)
        paused = [TopicPartition(*at, offset) for at, offset in starts.items()]
        consumer.incremental_assign(paused)
        consumer.pause(paused)
        self.waiting.update(starts)
        self.joined = self._rebalanced = True

    def _on_revoke(self, _: Consumer, partitions: list[Any]) -> None:
        revoked = {(one.topic, one.partition) for one in partitions}
        self._let_go(revoked)
        self.waiting -= revoked
        for at in revoked:
            self.positions.pop(at, None)
        self._rebalanced = True

    def _seek(self, partition: Partition, offset: int) -> None:
        deadline = time.monotonic() + TIMEOUT
        while True:
            try:
                self.consumer.seek(TopicPartition(*partition, offset))
            except KafkaException as failure:
                # The client starts a partition's fetcher a moment after it is assigned.
                if failure.args[0].code() != KafkaError._STATE or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
            else:
                return

    def _on_error(self, error: KafkaError, at: Partition) -> None:
        raise_if_lasting(error)
        if error.code() != KafkaError._AUTO_OFFSET_RESET:
            log.warning("kafka consumer", group=self.group, error=error.str())
        elif at in self.positions:
            raise LockgrooveError(
                f"{at[0]} partition {at[1]} no longer has offset {self.positions[at]}: records "
                f"were deleted before {self.group} read them, or the topic was recreated. To "
                "accept the loss, reset that group's offset for the partition with "
                "kafka-consumer-groups.sh"
            )
