"""Journals a tick for each partition that has something to expire. An idle journal gets none."""

from collections.abc import Mapping

from lockgroove.core.durations import SECOND
from lockgroove.core.journal import Tick
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import Output, arrival_of, partition_of, produce, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import encode_entry
from lockgroove.worker.stage import Context

INTERVAL = 1.0

# One tick does a bounded amount of work, so a partition that has fallen behind gets several.
_FAR_BEHIND = 30 * SECOND
_TICKS_WHEN_BEHIND = 5


class Ticker:
    def __init__(self, context: Context) -> None:
        self._cluster, self._names = context.cluster, context.names
        self._controls = Controls(self._cluster, self._names)
        self._reader = Reader(self._cluster, self._names.readers)
        self._producer = self._cluster.producer()

    def tick(self, due: Mapping[int, int]) -> None:
        if not due or min(due.values()) > wall_clock():
            return
        time = self.stamped_until()
        value = encode_entry(Tick(time))
        for home, when in due.items():
            ticks = _TICKS_WHEN_BEHIND if time - when > _FAR_BEHIND else int(when <= time)
            for _ in range(ticks):
                produce(self._producer, Output(self._names.journal, value, partition=home))
        self._producer.flush(TIMEOUT)

    def stamped_until(self) -> int:
        """Now, or the arrival of the oldest raw record that no worker has stamped yet."""
        oldest = wall_clock()
        self._controls.sync()
        topology, cluster = self._controls.policy.topology, self._cluster
        raw = cluster.partitions(*map(topology.raw_topic, topology.wirings), self._names.grants)
        for message in self._reader.read_unconsumed(self._names.stamp, raw):
            oldest = min(oldest, arrival_of(message, oldest))
            self._reader.remove([partition_of(message)])
        return oldest

    def close(self) -> None:
        self._controls.close()
        self._reader.close()
