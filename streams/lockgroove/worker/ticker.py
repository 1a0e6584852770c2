"""Writes a tick to each partition that has something due. An idle one gets none."""

from collections.abc import Iterable, Iterator, Mapping

from confluent_kafka import Message

from lockgroove.core.durations import SECOND
from lockgroove.core.joins import Arrival, JoinEntry
from lockgroove.core.journal import Entry, Stamp, Tick
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import arrival_of, partition_of, produce, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import decode_join, encode_entry, encode_join, split_entry
from lockgroove.wire.records import Output
from lockgroove.wire.routing import framed
from lockgroove.worker.stage import Context

INTERVAL = 0.5

# One tick does a bounded amount of work, so a partition that has fallen behind gets several.
_FAR_BEHIND = 30 * SECOND
_TICKS_WHEN_BEHIND = 5


class Ticker:
    def __init__(self, context: Context) -> None:
        self._cluster, self._names = context.cluster, context.names
        self._controls = Controls(self._cluster, self._names)
        self._reader = Reader(self._cluster, self._names.readers, seeks=True)
        self._producer = self._cluster.producer()

    def tick(self, judge_due: Mapping[int, int], join_due: Mapping[int, int]) -> None:
        names, now = self._names, wall_clock()
        if min((*judge_due.values(), *join_due.values()), default=now + 1) > now:
            return
        self._controls.sync()
        # Each topic is read after those that feed it, so that no record slips between two looks.
        raw = *self._controls.policy.topology.inputs(), names.grants
        stamped = min((arrival_of(one, now) for one in self._heads(names.stamp, *raw)), default=now)
        outputs = []
        if min(judge_due.values(), default=now + 1) <= stamped:
            entries = (
                decode_join(one.value())[0] for one in self._heads(names.of("join"), names.joins)
            )
            time = min(stamped, _oldest(entries, now))
            outputs += _ticks(names.journal, encode_entry(Tick(time)), time, judge_due)
        if min(join_due.values(), default=now + 1) <= stamped:
            # What the judge has yet to read may be the very thing that an arrival waits for.
            heads = self._heads(names.judge, names.journal)
            time = min(stamped, _oldest((split_entry(one.value())[0] for one in heads), now))
            outputs += _ticks(names.joins, encode_join(Tick(time)), time, join_due)
        for output in framed(outputs, self._controls.latest.schema_ids):
            produce(self._producer, output)
        self._producer.flush(TIMEOUT)

    def close(self) -> None:
        self._controls.close()
        self._reader.close()

    def _heads(self, group: str, *topics: str) -> Iterator[Message]:
        """The next record that the group will read, in each partition that has one."""
        for message in self._reader.read_unconsumed(group, self._cluster.partitions(*topics)):
            self._reader.remove([partition_of(message)])
            yield message


def _oldest(entries: Iterable[Entry | JoinEntry], now: int) -> int:
    return min(
        (one.time for one in entries if isinstance(one, Stamp | Arrival | Tick)), default=now
    )


def _ticks(topic: str, value: bytes, time: int, due: Mapping[int, int]) -> list[Output]:
    return [
        Output(topic, value, partition=partition)
        for partition, when in due.items()
        for _ in range(_TICKS_WHEN_BEHIND if time - when > _FAR_BEHIND else int(when <= time))
    ]
