"""Records that are fetched and not yet taken, queued by partition so that each gets its share.

The Kafka client has one queue for all partitions, in which a flood stands before everything else.
"""

from collections import deque
from typing import NamedTuple

from confluent_kafka import Message

from lockgroove.kafka.messages import offset_of
from lockgroove.wire.records import Partition

SHORT = 100
"""A partition with no more records waiting than this is not flooded."""

_MOST_BYTES = 24 << 20
_MOST_RECORDS = 60_000
_RESERVE = 4000  # records in all, enough to work on while a resumed partition is fetched again


class Batch(NamedTuple):
    messages: list[Message]
    positions: dict[Partition, int]
    """Where each partition stands after these messages."""


class _Queue:
    def __init__(self) -> None:
        self.records: deque[tuple[Message, int]] = deque()
        """Each with its size."""
        self.next = 0
        """The offset after the last record, or after the markers that follow it."""


class Prefetched:
    def __init__(self) -> None:
        self._queues: dict[Partition, _Queue] = {}
        self._bytes = self._records = 0

    def __contains__(self, partition: Partition) -> bool:
        return partition in self._queues

    @property
    def is_full(self) -> bool:
        return self._bytes >= _MOST_BYTES or self._records >= _MOST_RECORDS

    @property
    def is_flooded(self) -> bool:
        return any(len(queue.records) > SHORT for queue in self._queues.values())

    def has_ready(self, *, short_only: bool) -> bool:
        queues = self._queues.values()
        return any(not short_only or len(queue.records) <= SHORT for queue in queues)

    def add(self, partition: Partition, messages: list[Message]) -> int:
        """Returns the records' size."""
        queue = self._queues.setdefault(partition, _Queue())
        sizes = [len(message) + len(message.key() or b"") for message in messages]
        queue.records.extend(zip(messages, sizes, strict=True))
        queue.next = offset_of(messages[-1]) + 1
        total = sum(sizes)
        self._bytes += total
        self._records += len(messages)
        return total

    def add_end(self, partition: Partition, offset: int) -> None:
        """The end of a partition lies past its last transaction marker."""
        self._queues.setdefault(partition, _Queue()).next = offset

    def drop(self, partition: Partition) -> None:
        if queue := self._queues.pop(partition, None):
            self._bytes -= sum(size for _, size in queue.records)
            self._records -= len(queue.records)

    def over_their_share(self) -> dict[Partition, int]:
        """The partitions to stop fetching for now, and the offset that each has been fetched to."""
        limit = 2 * self._share()
        return {at: one.next for at, one in self._queues.items() if len(one.records) > limit}

    def is_running_low(self, partition: Partition) -> bool:
        queue = self._queues.get(partition)
        return queue is None or len(queue.records) <= self._share()

    def take(self, most: int, most_bytes: int, *, short_only: bool = False) -> Batch:
        """The shortest queues go first, and what they leave of their share goes to the others."""
        batch = Batch([], {})
        queues = [
            (at, queue)
            for at, queue in self._queues.items()
            if not short_only or len(queue.records) <= SHORT
        ]
        queues.sort(key=lambda pair: len(pair[1].records))
        for done, (at, queue) in enumerate(queues):
            left = len(queues) - done
            count, size = _move(queue, batch.messages, -(-most // left), -(-most_bytes // left))
            most, most_bytes = most - count, most_bytes - size
            self._records -= count
            self._bytes -= size
            if not queue.records:
                batch.positions[at] = self._queues.pop(at).next
            elif count:
                batch.positions[at] = offset_of(batch.messages[-1]) + 1
        return batch

    def _share(self) -> int:
        flooded = sum(len(queue.records) > SHORT for queue in self._queues.values())
        return max(_RESERVE // max(flooded, 1), 2 * SHORT)


def _move(queue: _Queue, messages: list[Message], most: int, most_bytes: int) -> tuple[int, int]:
    records, count, total = queue.records, 0, 0
    while records and count < most and total < most_bytes:
        message, size = records.popleft()
        messages.append(message)
        count, total = count + 1, total + size
    return count, total
