"""Runs a stage that writes producers' own records, to topics that other teams' clients read."""

from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from lockgroove.kafka.destinations import LiveDestinations
from lockgroove.kafka.messages import produce, produce_all, wall_clock
from lockgroove.kafka.prefetched import Batch
from lockgroove.wire.records import Output
from lockgroove.worker.runner import Context
from lockgroove.worker.stateful import StatefulRunner
from lockgroove.worker.table import StagedTable

# Stock kafkajs reads no other compression. The client has one setting for all its topics, and this
# one is dear, so it is used only for a topic whose broker would store our LZ4 as it comes.
_PORTABLE = {"compression_type": "gzip", "compression_level": 1}


class OwnRecordsRunner(StatefulRunner):
    avoids_a_topic_for: float
    """Seconds, after it has refused a record."""

    def __init__(self, context: Context, topic: str, table: StagedTable, **options: Any) -> None:
        super().__init__(context, topic, table, **options)
        self.destinations = LiveDestinations(context.cluster, self.avoids_a_topic_for)
        self._identities: dict[str, tuple[str, int]] = {}
        self._is_portable = False

    def commit(self, batch: Batch, outputs: list[Output]) -> None:
        topics = {output.topic for output in outputs if output.timestamp}
        identities = {topic: self.destinations.identity(topic) for topic in topics}
        # A producer is slow to learn of a new partition, and of a topic that was recreated.
        has_changed = any(
            self._identities.get(name, one) != one for name, one in identities.items()
        )
        self._identities.update(identities)
        must_be_portable = self.context.cluster.compresses and any(
            map(self.destinations.keeps_compression, self._identities)
        )
        if has_changed or must_be_portable != self._is_portable:
            self.open_producer(**_PORTABLE if must_be_portable else {})
            self._is_portable = must_be_portable
        super().commit(batch, outputs)

    def send(self, outputs: list[Output]) -> None:
        if not self._identities:
            super().send(outputs)
            return
        produce_all(self.producer, (output for output in outputs if not output.timestamp))
        now, acceptable = wall_clock(), self.destinations.acceptable_timestamp
        noters = {topic: partial(self._on_delivery, topic) for topic in self._identities}
        for output in (output for output in outputs if output.timestamp):
            timestamp = acceptable(output.topic, output.timestamp, now)
            if timestamp != output.timestamp:
                output = output._replace(timestamp=timestamp)
            try:
                produce(self.producer, output, noters[output.topic])
            except KafkaException as failure:
                self.destinations.note(output.topic, failure.args[0])
                raise

    def after_abort(self) -> None:
        super().after_abort()
        self.destinations.refresh()

    def every_second(self) -> None:
        super().every_second()
        self.destinations.look_around()

    def _on_delivery(self, topic: str, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            self.destinations.note(topic, error)
