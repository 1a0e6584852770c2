"""Writes `engine.ticks` to Kafka, on the wall clock."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from lockgroove.engine.ticks import ticks
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inputs import Inputs
from lockgroove.kafka.messages import produce, raw_record, wall_clock
from lockgroove.kafka.reader import ONE_BATCH, Reader
from lockgroove.wire.records import RawRecord
from lockgroove.worker.runner import Context

INTERVAL = 0.5
_PATIENCE = 5.0


class Ticker:
    def __init__(self, context: Context) -> None:
        self._cluster, self._names = context.cluster, context.names
        self._controls = Controls(self._cluster, self._names)
        self._reader = Reader(self._cluster, self._names.readers, seeks=True, fetch_bytes=ONE_BATCH)
        self._inputs = Inputs(self._cluster, self._names)
        self._producer = self._cluster.producer()

    def tick(self, judge_due: Mapping[int, int], join_due: Mapping[int, int]) -> None:
        now = wall_clock()
        if min((*judge_due.values(), *join_due.values()), default=now + 1) > now:
            return
        self._controls.sync()
        for output in ticks(self._controls, judge_due, join_due, now, partial(self._heads, now)):
            produce(self._producer, output)
        self._producer.flush(TIMEOUT)

    def close(self) -> None:
        self._controls.close()
        self._inputs.close()
        self._reader.close()

    def _heads(self, now: int, group: str, topics: Sequence[str]) -> Iterator[RawRecord]:
        cluster, partitions = self._cluster, self._cluster.partitions(*topics)
        if group == self._names.stamp:
            # A raw partition that cannot be read must not stop time for all the others.
            self._inputs.sync()
            paused = {state.at for state in self._inputs.states.values() if state.trouble}
            partitions = [at for at in partitions if at not in paused]
            ends = cluster.stable_offsets(partitions)
        else:
            ends = cluster.end_offsets(partitions)
        starts = cluster.start_offsets(partitions) | cluster.committed(group, partitions)
        for message in self._reader.heads(starts, ends, _PATIENCE):
            yield raw_record(message, now)
