"""Writes records, and waits until Kafka has them."""

from collections.abc import Iterable

from confluent_kafka import KafkaError

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import produce
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import Output
from lockgroove.wire.stamp import MESSAGE_LIMIT


class OutputTooLargeError(LockgrooveError):
    def __init__(self, topic: str) -> None:
        super().__init__(f"an event is larger than the max.message.bytes of {topic}")


class Sender:
    def __init__(self, cluster: Cluster) -> None:
        self._producer = cluster.producer(linger_ms=1)

    def send(self, topic: str, events: Iterable[Outgoing]) -> None:
        outputs = [Output(topic, one.value, one.key, headers=one.headers) for one in events]
        if any(len(output.value or b"") > MESSAGE_LIMIT for output in outputs):
            raise OutputTooLargeError(topic)
        self.write(outputs)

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
