"""Runs a stage that writes producers' own records, to topics that other teams' clients read."""

from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from lockgroove.kafka.destinations import LiveDestinations
from lockgroove.kafka.messages import partition_of, produce, produce_all, wall_clock
from lockgroove.kafka.prefetched import Batch
from lockgroove.wire.records import Output
from lockgroove.worker.runner import Context
from lockgroove.worker.stateful import StatefulRunner
from lockgroove.worker.table import StagedTable

# Stock kafkajs reads no other compression, and the client has one setting for all its topics.
_PORTABLE = {"compression_type": "gzip", "compression_level": 1}


class OwnRecordsRunner(StatefulRunner):
    avoids_a_topic_for: float
    """Seconds, after it has refused a record."""

    def __init__(self, context: Context, topic: str, table: StagedTable, **options: Any) -> None:
        super().__init__(context, topic, table, **options)
        self.destinations = LiveDestinations(context.cluster, self.avoids_a_topic_for)
        self._identities: dict[str, tuple[str, int]] = {}

    def commit(self, batch: Batch, outputs: list[Output]) -> None:
        topics = {output.topic for output in outputs if output.timestamp}
        identities = {topic: self.destinations.identity(topic) for topic in topics}
        known = self._identities
        # A producer is slow to learn of a new partition, and of a topic that was recreated.
        if topics and (not known or any(known.get(t, one) != one for t, one in identities.items())):
            self.open_producer(**_PORTABLE if self.context.cluster.compresses else {})
        known.update(identities)
        super().commit(batch, outputs)

    def send(self, outputs: list[Output]) -> None:
        if not self._identities:
            super().send(outputs)
            return
        produce_all(self.producer, (output for output in outputs if not output.timestamp))
        now, acceptable = wall_clock(), self.destinations.acceptable_timestamp
        for output in (output for output in outputs if output.timestamp):
            timestamp = acceptable(output.topic, output.timestamp, now)
            if timestamp != output.timestamp:
                output = output._replace(timestamp=timestamp)
            try:
                produce(self.producer, output, self._on_delivery)
            except KafkaException as failure:
                self.destinations.note(output.topic, failure.args[0])
                raise

    def after_abort(self) -> None:
        super().after_abort()
        self.destinations.refresh()

    def every_second(self) -> None:
        super().every_second()
        self.destinations.look_around()

    def _on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is not None:
            self.destinations.note(partition_of(message)[0], error)
