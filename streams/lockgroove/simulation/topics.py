"""Kafka's topics as lists."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from lockgroove.engine.ports import RecordAddress
from lockgroove.wire.records import Output, Partition, RawRecord


class MemoryTopics:
    def __init__(self, *retained: str) -> None:
        """Only the `retained` topics can be read a second time."""
        self._retained = retained
        self._logs: dict[Partition, list[RawRecord]] = defaultdict(list)
        self._ends: Counter[Partition] = Counter()

    def append(self, output: Output, time: int) -> RawRecord:
        topic, value, key, partition, headers, timestamp = output
        at = topic, max(partition, 0)
        record = RawRecord(*at, self._ends[at], time, key, value, headers or [], timestamp or time)
        self._ends[at] += 1
        if topic in self._retained:
            self._logs[at].append(record)
        return record

    def read(self, partition: Partition) -> list[RawRecord]:
        return self._logs[partition]

    def fetch(self, addresses: Iterable[RecordAddress]) -> list[RawRecord]:
        return [self._logs[at][offset] for at, offset in sorted(addresses)]
