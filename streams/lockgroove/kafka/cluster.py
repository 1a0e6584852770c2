"""Makes every Kafka client, so that the settings which our promises rest on are in one place."""

import logging
import os
import time
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import Any

import structlog
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import DEFAULT_BOOTSTRAP
from lockgroove.kafka.settings import given_settings
from lockgroove.wire.records import Partition
from lockgroove.wire.stamp import MESSAGE_LIMIT

TIMEOUT = 30.0
"""Seconds to wait for an answer from the cluster."""

_CONSUMER_DEFAULTS = {
    "session.timeout.ms": 10_000,
    "heartbeat.interval.ms": 500,
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
    # All partitions share one queue, so what is fetched of a flood stands before the others.
    "queued.max.messages.kbytes": 4096,
    "max.partition.fetch.bytes": 256 << 10,
    "topic.metadata.refresh.interval.ms": 30_000,
}
_PRODUCER_DEFAULTS = {
    "linger.ms": 5,
    "compression.type": "lz4",
    "message.max.bytes": 2 * MESSAGE_LIMIT,
    "batch.size": 128 * 1024,
    "retry.backoff.ms": 10,
}

log = structlog.get_logger()


class _ClientLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Each client remarks on the settings that are meant for the other kind.
        if not record.getMessage().startswith("CONFWARN"):
            log.warning("kafka client", detail=record.getMessage())


class Cluster:
    """A way to one cluster, as one role of `lockgroove acls`."""

    def __init__(
        self,
        bootstrap: str | None,
        settings: Mapping[str, Any] | None = None,
        *,
        role: str = "operator",
        verbose: bool = False,
    ) -> None:
        given = given_settings(role)
        self.bootstrap = bootstrap or os.environ.get("LOCKGROOVE_BOOTSTRAP") or DEFAULT_BOOTSTRAP
        if self.bootstrap == DEFAULT_BOOTSTRAP:
            self.bootstrap = given.get("bootstrap.servers", self.bootstrap)
        self.protocol = given.get("security.protocol", "plaintext").lower()
        self._troubles: deque[KafkaError] = deque(maxlen=20)
        logger = logging.Logger("librdkafka", logging.WARNING)
        logger.addHandler(_ClientLog() if verbose else logging.NullHandler())
        self._settings: dict[str, Any] = {
            "client.id": "lockgroove",
            **given,
            **(settings or {}),
            "bootstrap.servers": self.bootstrap,
            "allow.auto.create.topics": False,
            "logger": logger,
        }
        self._onlookers: dict[str, Consumer] = {}

    @cached_property
    def admin(self) -> AdminClient:
        settings: dict[str, Any] = self._settings | {"error_cb": self._troubles.append}
        return AdminClient(settings)

    @cached_property
    def is_mock(self) -> bool:
        """Whether this is librdkafka's in-process cluster, which has no admin calls."""
        return str(self.metadata().cluster_id).startswith("mockCluster")

    def metadata(self) -> Any:
        try:
            return self.admin.list_topics(timeout=10)
        except KafkaException as error:
            self.admin.poll(0)
            # A refused login or handshake shows in the request only as a timeout.
            for trouble in self._troubles:
                if trouble.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL):
                    raise LockgrooveError(
                        f"the TLS handshake or authentication with Kafka at {self.bootstrap} "
                        f"failed: {trouble.str()}. Check security.protocol, ssl.ca.location and "
                        "the sasl settings"
                    ) from None
            raise LockgrooveError(
                f"cannot reach Kafka at {self.bootstrap}: {error.args[0].str()}. Check the "
                "address and security.protocol, or start a broker with `lockgroove broker`"
            ) from None

    def partition_counts(self) -> dict[str, int]:
        return {name: len(topic.partitions) for name, topic in self.metadata().topics.items()}

    def partitions(self, *topics: str) -> list[Partition]:
        counts = self.partition_counts() if topics else {}
        return [(topic, index) for topic in topics for index in range(counts.get(topic, 0))]

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The offsets that a group has, of these partitions."""
        wanted = [TopicPartition(*partition) for partition in partitions]
        if not wanted:
            return {}
        # The admin client's call for this crashes the process if the group's coordinator has
        # moved. This consumer never joins, and does not wait for offsets that are still pending.
        if group not in self._onlookers:
            self._onlookers[group] = self.consumer(group, isolation_level="read_uncommitted")
        found = self._onlookers[group].committed(wanted, timeout=TIMEOUT)
        return {(one.topic, one.partition): one.offset for one in found if one.offset >= 0}

    def consumer(self, group: str, **fixed: Any) -> Consumer:
        return Consumer(
            _CONSUMER_DEFAULTS
            | self._settings
            | {
                "group.id": group,
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "enable.auto.offset.store": False,
                "partition.assignment.strategy": "cooperative-sticky",
                "auto.offset.reset": "earliest",
            }
            | _dotted(fixed)
        )

    def producer(self, transactional_id: str | None = None, **fixed: Any) -> Producer:
        transactional = {"transactional.id": transactional_id} if transactional_id else {}
        producer = Producer(
            _PRODUCER_DEFAULTS
            | ({"transaction.timeout.ms": 20_000} if transactional_id else {})
            | self._settings
            # Java's partitioner, so that a key lands where other clients would put it.
            | {"enable.idempotence": True, "partitioner": "murmur2_random"}
            | transactional
            | _dotted(fixed)
        )
        if transactional_id:
            # Without cached metadata, the client looks for its coordinator only twice a second.
            producer.list_topics(timeout=TIMEOUT)
            producer.init_transactions(2 * TIMEOUT)
        return producer

    def end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """The true high watermarks, past any transaction that is still open."""
        return self._offsets(partitions, OffsetSpec.latest())

    def stable_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """How far a reader of committed records can get now: up to the oldest open transaction."""
        return self._offsets(partitions, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED)

    def start_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def offsets_since(self, partitions: Collection[Partition], since: int) -> dict[Partition, int]:
        ends = self.end_offsets(partitions)
        found = self._offsets(partitions, OffsetSpec.for_timestamp(since))
        return {
            at: min(offset, ends[at]) if offset >= 0 else ends[at] for at, offset in found.items()
        }

    def _offsets(
        self,
        partitions: Iterable[Partition],
        spec: Any,
        isolation: Any = IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[Partition, int]:
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        if not wanted:
            return {}
        deadline = time.monotonic() + TIMEOUT
        while True:
            answers = self.admin.list_offsets(
                wanted, isolation_level=isolation, request_timeout=TIMEOUT
            )
            try:
                return {
                    (at.topic, at.partition): one.result().offset for at, one in answers.items()
                }
            except KafkaException:
                # A new partition, or one whose broker has restarted, has no leader for a moment.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)
                self.metadata()


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "."): value for name, value in settings.items()}
