"""Tells the stamp when the stages after it are behind.

The journal is a queue that nothing can overtake, so a flood must stay in its raw partition, where
it holds up only itself.
"""

import time
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaException, TopicPartition

from lockgroove.kafka.cluster import UnreachableError
from lockgroove.kafka.control import Controls
from lockgroove.wire.records import Partition

MOST_AHEAD = 1000
"""Records that the stamp may be ahead of one worker's judge."""

_MARKERS = 2  # offsets at a partition's end that may hold no record
_STUCK_AFTER = 3.0
_PATIENCE = 1.0


class Backpressure:
    def __init__(self, controls: Controls, own_share: Callable[[], float]) -> None:
        """`own_share` is the part of the journal's partitions that this worker judges."""
        self._controls = controls
        self._own_share = own_share
        self._onlookers: dict[str, Consumer] = {}
        self._ends: dict[Partition, int] = {}
        self._waiting_since: dict[Partition, tuple[int, float]] = {}

    def close(self) -> None:
        for onlooker in self._onlookers.values():
            onlooker.close()

    def after_commit(self) -> None:
        self._ends = {}

    def applies(self) -> bool:
        names, topology = self._controls.names, self._controls.policy.topology
        stages = {names.journal: names.judge}
        if any(wiring.needs_joining for wiring in topology.wirings.values()):
            stages[names.joins] = names.of("join")
        if topology.needs_outbox:
            stages[names.outbox] = names.of("deliver")
        numbers = range(topology.partitions)
        try:
            self._ends = self._ends or self._controls.cluster.end_offsets(
                (topic, number) for topic in stages for number in numbers
            )
            lags = [
                self._lag((one.topic, one.partition), max(one.offset, 0))
                for topic, group in stages.items()
                for one in self._committed(group, [TopicPartition(topic, n) for n in numbers])
            ]
        except (KafkaException, UnreachableError):  # Stamping too much is better than nothing.
            return False
        return max(lags) > MOST_AHEAD or sum(lags) * self._own_share() > MOST_AHEAD

    def _lag(self, at: Partition, committed: int) -> int:
        """0 for a partition that nobody is working on, as waiting for it would help no one."""
        lag, now = self._ends.get(at, 0) - committed - _MARKERS, time.monotonic()
        if lag <= 0:
            self._waiting_since.pop(at, None)
            return 0
        if self._waiting_since.get(at, (None, 0))[0] != committed:
            self._waiting_since[at] = committed, now
        return lag if now - self._waiting_since[at][1] < _STUCK_AFTER else 0

    def _committed(self, group: str, partitions: list[TopicPartition]) -> list[TopicPartition]:
        if group not in self._onlookers:  # It never joins, and waits for no open transaction.
            cluster = self._controls.cluster
            self._onlookers[group] = cluster.consumer(group, isolation_level="read_uncommitted")
        return self._onlookers[group].committed(partitions, timeout=_PATIENCE)
