"""A group member that keeps its own positions, and reads a partition only once told where from."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import structlog
from confluent_kafka import (
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from lockgroove.core.model.durations import DAY
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.messages import offset_of, partition_of
from lockgroove.kafka.prefetched import Batch, Prefetched
from lockgroove.kafka.reader import UNREADABLE_BATCH, fetching, raise_if_lasting, unreadable_batch
from lockgroove.wire.records import Partition

log = structlog.get_logger()


_BATCH_BYTES = 8 << 20
# A fetch is decompressed whole before anything can count its bytes. Our own topics are in LZ4,
# which expands 255 times at most.
_FETCH_BYTES = 256 << 10
_LARGE = 32 << 10
_FETCHER_STARTS_WITHIN = 5.0


class Fault(NamedTuple):
    """Why a partition cannot be read past its position."""

    partition: Partition
    error: KafkaError


class Inbox:
    def __init__(
        self,
        cluster: Cluster,
        group: str,
        on_revoke: Callable[[set[Partition]], None],
        *,
        on_fault: Callable[[Fault], None] | None = None,
        fetch_bytes: int = _FETCH_BYTES,
        lets_go_slowly: bool = False,
    ) -> None:
        """`on_revoke` is called from within `pull` and `close`, before the partitions move on.

        `on_fault` is called from within `pull`, and must `hold` or `start` the partition. Without
        it, trouble with one partition is an error. With `lets_go_slowly`, the group waits up to a
        day for `on_revoke`, as long as this process lives.
        """
        self.group = group
        self._cluster = cluster
        self._let_go = on_revoke
        self._on_fault = on_fault
        self._settings = fetching(fetch_bytes)
        if lets_go_slowly:
            self._settings["max_poll_interval_ms"] = DAY
        self.consumer = self._new_consumer()
        self.joined = False
        self._assigned: set[Partition] = set()
        self.waiting: set[Partition] = set()
        """Assigned, and paused until `start`."""
        self.positions: dict[Partition, int] = {}
        """The partitions being read. The owner moves a position on once it has taken a batch."""
        self.ends: dict[Partition, int] = {}
        """Where each partition last ran out of committed records, since it was started."""
        self._prefetched = Prefetched()
        self._throttled: dict[Partition, int] = {}
        """Partitions that have enough waiting, and the offset to fetch from next."""
        self._faults: dict[Partition, KafkaError] = {}
        self._stopped: set[Partition] = set()
        """The client stops a partition whose offset is out of range, and then refuses to seek."""
        self._topics: list[str] = []
        self._chunk = 8
        self._rebalanced = self._must_rejoin = False
        self._next_join_check = time.monotonic() + 1

    @property
    def is_flooded(self) -> bool:
        return self._prefetched.is_flooded

    def subscribe(self, topics: Iterable[str]) -> None:
        self._topics = sorted(topics)
        self.consumer.subscribe(
            self._topics,
            on_assign=self._on_assign,
            on_revoke=self._on_revoke,
            on_lost=self._on_lost,
        )

    def committed(self, partitions: Iterable[Partition]) -> dict[Partition, TopicPartition]:
        """The group's offsets. The broker holds this back while a transaction has some pending."""
        wanted = [TopicPartition(*at) for at in partitions]
        found = self.consumer.committed(wanted, timeout=4 * TIMEOUT)
        if error := next((one.error for one in found if one.error), None):
            raise KafkaException(error)
        return {(one.topic, one.partition): one for one in found if one.offset >= 0}

    def start(self, partition: Partition, offset: int) -> None:
        self._forget(partition)
        self._resume(partition, offset)
        self.waiting.discard(partition)
        self.positions[partition] = offset

    def hold(self, partition: Partition) -> int:
        """Stop reading a partition until `start`. Returns its position."""
        self.consumer.pause([TopicPartition(*partition)])
        self._forget(partition)
        return self.positions.pop(partition)

    def pull(self, most: int, timeout: float, *, short_only: bool = False) -> Batch:
        """A batch with a fair share of each partition, or with `short_only` of the unflooded."""
        if self._must_rejoin:
            self._rejoin()
        self._rebalanced = False
        prefetched = self._prefetched
        self._fetch(0 if prefetched.has_ready(short_only=short_only) else timeout)
        if not self._rebalanced:
            self._report_faults()  # At once, as the next commit may fail for the same reason.
        if not self.joined and time.monotonic() >= self._next_join_check:
            self.joined = self._cluster.is_spare(self.consumer, self.group)
            self._next_join_check = time.monotonic() + 1
        if self._rebalanced or self._must_rejoin:
            # Some of what was fetched may be from before a partition changed hands.
            self.rewind()
            return Batch([], {})
        batch = prefetched.take(most, _BATCH_BYTES, short_only=short_only)
        self._throttle()
        return batch

    def rewind(self) -> None:
        for partition, offset in self.positions.items():
            move = self._resume if partition in self._throttled else self._seek
            self._forget(partition)
            move(partition, offset)

    def high_watermark(self, partition: Partition) -> int:
        """As of the last fetch."""
        _, end = self.consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
        return end

    def lag(self) -> int:
        return sum(max(self.high_watermark(at) - to, 0) for at, to in self.positions.items())

    def close(self) -> None:
        self.consumer.close()

    def _new_consumer(self) -> Consumer:
        return self._cluster.consumer(
            self.group,
            enable_partition_eof=True,
            auto_offset_reset="error",
            topic_metadata_refresh_interval_ms=2000,
            **self._settings,
        )

    def _fetch(self, timeout: float) -> None:
        if self._prefetched.is_full:
            time.sleep(timeout)
            return
        first = self.consumer.poll(timeout)
        fetched, has_more = [] if first is None else [first], first is not None
        while not self._rebalanced:
            self._file(fetched)
            if not has_more or self._prefetched.is_full:
                return
            fetched = self.consumer.consume(self._chunk, 0)
            has_more = len(fetched) == self._chunk

    def _file(self, fetched: list[Message]) -> None:
        size = 0
        for (at, _), run in groupby(fetched, _partition_and_code):
            messages = list(run)
            error = messages[0].error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                self._on_error(error, at)
            elif at not in self.positions or at in self._throttled or at in self._faults:
                continue
            elif error is None:
                size += self._prefetched.add(at, messages)
            else:
                self.ends[at] = offset_of(messages[-1])
                self._prefetched.add_end(at, self.ends[at])
        if size:
            self._chunk = 8 if size > len(fetched) * _LARGE else 500

    def _throttle(self) -> None:
        """A flood that is not being fetched leaves the client's queue to the other partitions."""
        throttled, prefetched = self._throttled, self._prefetched
        for at in [at for at in throttled if prefetched.is_running_low(at)]:
            self._resume(at, throttled.pop(at))
        for at, fetched_to in prefetched.over_their_share().items():
            if at not in throttled and at not in self._faults:
                self.consumer.pause([TopicPartition(*at)])
                throttled[at] = fetched_to

    def _report_faults(self) -> None:
        """Each is reported once the records before it have been taken."""
        for at in [at for at in self._faults if at not in self._prefetched]:
            if error := self._faults.pop(at, None):  # An earlier report may have dealt with it.
                (self._on_fault or self._raise)(Fault(at, error))

    def _forget(self, partition: Partition) -> None:
        self._prefetched.drop(partition)
        for facts in (self._throttled, self._faults, self.ends):
            facts.pop(partition, None)

    def _resume(self, partition: Partition, offset: int) -> None:
        self._seek(partition, offset)
        self.consumer.resume([TopicPartition(*partition)])

    def _on_assign(self, consumer: Consumer, partitions: list[Any]) -> None:
        # Never park a partition at a logical offset such as the end. If the broker's answer comes
        # after our seek, librdkafka asks again and moves there, past records that were not read.
        # The number should be in range, as the client may fetch once before the pause.
        starts = {(one.topic, one.partition): 0 for one in partitions}
        with suppress(KafkaException, LockgrooveError):
            starts |= self._cluster.start_offsets(self._cluster.with_leaders(starts))
        paused = [TopicPartition(*at, offset) for at, offset in starts.items()]
        consumer.incremental_assign(paused)
        consumer.pause(paused)
        self._assigned.update(starts)
        self.waiting.update(starts)
        self.joined = self._rebalanced = True

    def _on_revoke(self, _: Consumer, partitions: list[Any]) -> None:
        self._give_up({(one.topic, one.partition) for one in partitions})

    def _give_up(self, revoked: set[Partition]) -> None:
        self._let_go(revoked)
        self._assigned -= revoked
        self.waiting -= revoked
        self._stopped -= revoked
        for at in revoked:
            self._forget(at)
            self.positions.pop(at, None)
        self._rebalanced = True

    def _on_lost(self, consumer: Consumer, partitions: list[Any]) -> None:
        self.joined = False
        self._on_revoke(consumer, partitions)

    def _seek(self, partition: Partition, offset: int) -> None:
        deadline = time.monotonic() + _FETCHER_STARTS_WITHIN
        while not self._must_rejoin:
            try:
                self.consumer.seek(TopicPartition(*partition, offset))
            except KafkaException as failure:
                if failure.args[0].code() not in (KafkaError._STATE, KafkaError._UNKNOWN_PARTITION):
                    raise
                # The client starts a partition's fetcher a moment after it is assigned.
                self._must_rejoin = partition in self._stopped or time.monotonic() > deadline
                time.sleep(0.01)
            else:
                return

    def _rejoin(self) -> None:
        """Only a new assignment starts a fetcher again.

        It takes a new client: during a rebalance, the old one would put off an unsubscribe, and
        then lose it or fail.
        """
        log.info("rejoining the group, to read a partition from a new offset", group=self.group)
        self.consumer.close()
        if self._assigned:  # A client that is closing may take an assignment and not revoke it.
            self._give_up(set(self._assigned))
        self.joined = self._must_rejoin = False
        self.consumer = self._new_consumer()
        self.subscribe(self._topics)

    def _on_error(self, error: KafkaError, at: Partition) -> None:
        code = error.code()
        if code == KafkaError._AUTO_OFFSET_RESET:
            self._stopped.add(at)
        is_denied = code == KafkaError.TOPIC_AUTHORIZATION_FAILED and self._on_fault is not None
        if not is_denied:
            raise_if_lasting(error)
        if not (is_denied or code in UNREADABLE_BATCH or code == KafkaError._AUTO_OFFSET_RESET):
            log.warning("kafka consumer", group=self.group, error=error.str())
        elif at in self.positions and at not in self._throttled:
            self._faults.setdefault(at, error)

    def _raise(self, fault: Fault) -> None:
        (topic, number), offset = fault.partition, self.positions[fault.partition]
        if fault.error.code() != KafkaError._AUTO_OFFSET_RESET:
            raise unreadable_batch(fault.partition, offset, fault.error)
        raise LockgrooveError(
            f"{topic} partition {number} no longer has offset {offset}: records were deleted "
            f"before {self.group} read them, or the topic was recreated. To accept the loss, "
            "reset that group's offset for the partition with kafka-consumer-groups.sh"
        )


def _partition_and_code(message: Message) -> tuple[Partition, int | None]:
    error = message.error()
    return partition_of(message), None if error is None else error.code()
