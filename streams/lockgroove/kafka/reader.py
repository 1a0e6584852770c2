"""Reads committed records by offset, outside any group, so that it moves nobody's position."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import offset_of, own_record, partition_of
from lockgroove.wire.records import Partition, RawRecord

_STALL = 180.0
_WORTH_A_SEEK = 200  # records; reading through fewer is quicker than asking again
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED)
UNREADABLE_BATCH = (
    KafkaError._BAD_COMPRESSION,
    KafkaError._BAD_MSG,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError.INVALID_MSG,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
)
ONE_BATCH = 1000
"""The smallest fetch. A broker always sends the first batch that it finds, however large."""


def fetching(most_bytes: int) -> dict[str, int]:
    """The settings that bound one fetch. The client wants `message.max.bytes` to be no larger."""
    names = "fetch_max_bytes", "max_partition_fetch_bytes", "message_max_bytes"
    return dict.fromkeys(names, most_bytes)


def unreadable_batch(partition: Partition, offset: int, error: KafkaError) -> LockgrooveError:
    return LockgrooveError(
        f"{partition[0]} partition {partition[1]} cannot be read at offset {offset}: {error.str()}"
    )


def raise_if_lasting(error: KafkaError) -> None:
    """The client retries everything else by itself."""
    if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
        raise LockgrooveError(
            "the broker refuses the session.timeout.ms of the client settings. Set it between the "
            "broker's group.min.session.timeout.ms and group.max.session.timeout.ms"
        )
    # A consumer's fatal error comes as a record with this code, which does not say `fatal()`.
    if error.fatal() or error.code() in (KafkaError._FATAL, *_DENIED):
        raise LockgrooveError(f"Kafka returned an error that cannot be retried: {error.str()}")


class Reader:
    def __init__(
        self, cluster: Cluster, group: str, *, seeks: bool = False, fetch_bytes: int = 128 << 10
    ) -> None:
        """With `seeks` it is for a record here and there, and fetches `fetch_bytes` at a time."""
        self._cluster = cluster
        seeking = {"fetch_wait_max_ms": 1, **fetching(fetch_bytes)} if seeks else {}
        self.consumer = self._connect(group, enable_partition_eof=True, **seeking)
        self.positions: dict[Partition, int] = {}
        self._topics: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.consumer.close()

    def add(self, starts: Mapping[Partition, int]) -> None:
        self.consumer.incremental_assign([TopicPartition(*at, to) for at, to in starts.items()])
        self.positions.update(starts)
        # Left to itself, the client asks for a new topic's leaders only once a second.
        for topic in {topic for topic, _ in starts} - self._topics:
            self._topics.add(topic)
            with suppress(KafkaException):
                self.consumer.list_topics(topic, timeout=1)

    def remove(self, partitions: Iterable[Partition]) -> None:
        known = [at for at in list(partitions) if self.positions.pop(at, None) is not None]
        if known:
            self.consumer.incremental_unassign([TopicPartition(*at) for at in known])

    def poll(self, timeout: float, most: int = 1000) -> list[Message]:
        """What has arrived. `positions` moves past it, and past markers and aborted records."""
        first = self.consumer.poll(timeout)
        if first is None:
            return []
        messages = []
        for message in [first, *self.consumer.consume(most, 0)]:
            error, at = message.error(), partition_of(message)
            if error and error.code() != KafkaError._PARTITION_EOF:
                self._on_error(error, message)
            elif at in self.positions:
                self.positions[at] = offset_of(message) + (not error)
                if not error:
                    messages.append(message)
        return messages

    def catch_up(self, ends: Mapping[Partition, int]) -> Iterator[Message]:
        """Read until each partition has reached its end. This waits out open transactions."""
        deadline = time.monotonic() + _STALL
        while behind := [at for at, end in ends.items() if self.positions.get(at, end) < end]:
            if time.monotonic() > deadline:
                raise LockgrooveError(
                    f"reading {behind[0][0]} has stalled: a broker is unavailable, or a "
                    "transaction on that topic was left open"
                )
            if messages := self.poll(0.1):
                yield from messages
                deadline = time.monotonic() + _STALL

    def read(
        self, starts: Mapping[Partition, int], ends: Mapping[Partition, int] | None = None
    ) -> Generator[Message, None, None]:
        """The records from `starts` up to `ends`, or up to where the partitions end now."""
        ends = self._cluster.end_offsets(starts) if ends is None else ends
        self.add({at: start for at, start in starts.items() if start < ends[at]})
        try:
            for message in self.catch_up(ends):
                at = partition_of(message)
                left = ends[at] - offset_of(message)
                if left > 0:
                    yield message
                if left <= 1:
                    self.remove([at])
        finally:
            self.remove(starts)

    def heads(
        self, starts: Mapping[Partition, int], ends: Mapping[Partition, int], patience: float
    ) -> Iterator[Message]:
        """The first record of each partition that has one between the two offsets."""
        deadline = time.monotonic() + patience
        self.add({at: start for at, start in starts.items() if start < ends[at]})
        try:
            while behind := [at for at in starts if self.positions.get(at, ends[at]) < ends[at]]:
                if time.monotonic() > deadline:
                    raise LockgrooveError(
                        f"{behind[0][0]} did not answer in time: a broker is down, or a "
                        "transaction on that topic is still open"
                    )
                for message in self.poll(0.1, most=1):
                    if (at := partition_of(message)) in self.positions:
                        self.remove([at])
                        if offset_of(message) < ends[at]:
                            yield message
        finally:
            self.remove(starts)

    def pick(self, places: Iterable[tuple[Partition, int]]) -> Iterator[Message]:
        """The records at these offsets, in order, less those that have been deleted."""
        wanted = sorted(set(places))
        partitions = {at for at, _ in wanted}
        starts, ends = (
            self._cluster.start_offsets(partitions),
            self._cluster.end_offsets(partitions),
        )
        runs: list[tuple[Partition, list[int]]] = []
        for at, offset in (one for one in wanted if starts[one[0]] <= one[1] < ends[one[0]]):
            if not runs or runs[-1][0] != at or offset - runs[-1][1][-1] > _WORTH_A_SEEK:
                runs.append((at, []))
            runs[-1][1].append(offset)
        for at, run in runs:
            offsets = set(run)
            messages = self.read({at: run[0]}, {at: run[-1] + 1})
            yield from (message for message in messages if offset_of(message) in offsets)

    def fetch(self, places: Iterable[tuple[Partition, int]]) -> Iterator[RawRecord]:
        """`pick` for a stage, on one of our own topics."""
        return map(own_record, self.pick(places))

    def read_topic(self, topic: str) -> Iterator[Message]:
        return self.read(self._cluster.start_offsets(self._cluster.partitions(topic)))

    def read_unconsumed(self, group: str, partitions: list[Partition]) -> Iterator[Message]:
        """The records that a group has yet to commit its way past."""
        cluster = self._cluster
        return self.read(cluster.start_offsets(partitions) | cluster.committed(group, partitions))

    def _connect(self, group: str, **settings: Any) -> Consumer:
        return self._cluster.consumer(group, **settings)

    def _on_error(self, error: KafkaError, message: Message) -> None:
        raise_if_lasting(error)
        if error.code() in UNREADABLE_BATCH and (at := partition_of(message)) in self.positions:
            raise unreadable_batch(at, offset_of(message), error)


class Follower(Reader):
    """Stays on one topic that is seldom written, and costs the broker little meanwhile.

    It must not `remove` a partition, as the client would remember its position there.
    """

    def poll(self, timeout: float, most: int = 1000) -> list[Message]:
        messages = super().poll(timeout, most)
        # The end of a partition is reported only after an empty fetch, which here takes long. The
        # client's own position is past a transaction's marker at once.
        for one in self.consumer.position([TopicPartition(*at) for at in self.positions]):
            at = one.topic, one.partition
            self.positions[at] = max(self.positions[at], one.offset)
        return messages

    def _connect(self, group: str, **settings: Any) -> Consumer:
        return self._cluster.quiet_consumer(group, **settings)
