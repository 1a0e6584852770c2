"""Writes records, and waits until Kafka has them."""

import time
from collections.abc import Iterable

import structlog
from confluent_kafka import KafkaError, KafkaException

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import produce
from lockgroove.kafka.sizes import (
    BROKER_DEFAULT_LIMIT,
    OutputTooLargeError,
    SizeLimit,
    check_uncompressed,
    size_of,
)
from lockgroove.kafka.topics import topic_settings
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import Output

_BATCH_BYTES = 32 << 10  # A broker measures a whole batch, so small records must not add up.
_COMPRESSED = ("producer", "lz4", "gzip", "zstd")

log = structlog.get_logger()


class Sender:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producer = cluster.producer(linger_ms=1, batch_size=_BATCH_BYTES)
        self._limits: dict[str, SizeLimit] = {}

    def send(self, topic: str, events: Iterable[Outgoing]) -> None:
        """If any is too large for the topic, none is sent."""
        events = list(events)
        check_uncompressed(topic, events, self._cluster.message_limit)
        if len(events) > 1:  # The broker itself decides about one alone.
            if topic not in self._limits or max(map(size_of, events)) > _BATCH_BYTES:
                self._limits[topic] = self._limit_of(topic)
            if not all(map(self._limits[topic].admits, events)):
                raise OutputTooLargeError(topic)
        self.write([Output(topic, one.value, one.key, headers=one.headers) for one in events])

    def post(self, topic: str, event: Outgoing, patience: float) -> None:
        """`send` that waits only so many seconds. After that, a failure goes unheard."""
        results: list[KafkaError | None] = []
        output = Output(topic, event.value, event.key, headers=event.headers)
        produce(self._producer, output, lambda error, _: results.append(error))
        deadline = time.monotonic() + patience
        self._producer.poll(0)
        while not results and time.monotonic() < deadline:
            self._producer.poll(0.005)
        for error in filter(None, results):
            raise LockgrooveError(f"cannot write to {topic}: {error.str()}")

    def flush(self, timeout: float) -> None:
        self._producer.flush(timeout)

    def write(self, outputs: list[Output]) -> None:
        """They are all for one topic."""
        results: list[KafkaError | None] = []
        for output in outputs:
            produce(self._producer, output, lambda error, _: results.append(error))
        while len(results) < len(outputs):
            # Another lane may be the one to run our callbacks, so the wait is short.
            self._producer.poll(0.005)
        for error in filter(None, results):
            topic = outputs[0].topic
            if error.code() == KafkaError.MSG_SIZE_TOO_LARGE:
                raise OutputTooLargeError(topic)
            raise LockgrooveError(f"cannot write to {topic}: {error.str()}")

    def _limit_of(self, topic: str) -> SizeLimit:
        cluster, settings = self._cluster, {}
        try:
            settings = {} if cluster.is_mock else topic_settings(cluster, [topic])[topic]
        except (KafkaException, LockgrooveError) as error:
            if topic in self._limits:
                return self._limits[topic]
            log.warning(
                "cannot read the topic's max.message.bytes, so Kafka's default is assumed",
                topic=topic,
                error=str(error),
                fix="allow DescribeConfigs on it; see `lockgroove acls`",
            )
        return SizeLimit(
            int(settings.get("max.message.bytes") or BROKER_DEFAULT_LIMIT),
            cluster.compresses and settings.get("compression.type", "producer") in _COMPRESSED,
        )
