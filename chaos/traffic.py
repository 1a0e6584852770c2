"""Plays the plots with a plain Kafka client, which copies `ce_lineagetoken` and decodes nothing."""

from collections.abc import Callable, Iterator
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

from chaos.clock import Clock, GaveUpError
from chaos.cluster import client_settings
from chaos.plots import Delivered, Plan, Plot, Raw
from lockgroove.core.model.enums import Ruling
from lockgroove.core.policy.topology import Topology

_MOST_OPEN_PLOTS = 6000


class Traffic:
    def __init__(
        self,
        bootstrap: str,
        topology: Topology,
        plots: Iterator[Plot],
        on_refused_plan: Callable[[Message], None],
    ) -> None:
        self.allowed = 0.0
        """New plots begin until they come to this many verdicts."""
        self.judged = 0
        self._settings, self._topology = client_settings(bootstrap), topology
        self._plots, self._on_refused_plan = plots, on_refused_plan
        self._upcoming = next(plots, None)
        self._planned = 0
        self._open: dict[bytes, Plot] = {}
        self._owed: dict[bytes, int] = {}
        self._for_the_runtime = topology.wirings["assistant"].consumes
        self._failures: list[KafkaError] = []

    def run(self, clock: Clock) -> None:
        """Returns once every plot has played out."""
        topology = self._topology
        self._producer = Producer(
            self._settings
            | {
                "enable.idempotence": True,
                "linger.ms": 20,
                "compression.type": "lz4",
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: self._failures.append(error),
            }
        )
        consumer = Consumer(
            self._settings
            | {
                "group.id": f"{topology.name}.traffic",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
                "fetch.queue.backoff.ms": 10,
            }
        )
        try:
            topics, numbers = [f"{topology.name}.{one}" for one in Ruling], topology.partitions
            consumer.assign([TopicPartition(one, n, 0) for one in topics for n in range(numbers)])
            while self._upcoming or self._open or len(self._producer):
                if not clock.running:
                    raise GaveUpError(f"gave up on the traffic, with {len(self._open)} plots open")
                self._begin_plots()
                for message in consumer.consume(2000, 0.02):
                    if not message.error():
                        self._hear(message)
                self._producer.poll(0)
                if self._failures:
                    raise GaveUpError(f"the traffic could not write: {self._failures[0].str()}")
        finally:
            consumer.close()
            self._producer.purge()

    def _begin_plots(self) -> None:
        while (plot := self._upcoming) and self._planned < self.allowed:
            if len(self._open) >= _MOST_OPEN_PLOTS:
                return
            key = b"%d" % plot.number
            self._open[key], self._owed[key] = plot, 0
            self._send(key, plot, [plot.opening()])
            self._planned += plot.size
            self._upcoming = next(self._plots, None)

    def _hear(self, message: Message) -> None:
        self.judged += 1
        key, headers = message.key() or b"", dict(cast("Any", message.headers()))
        plot = self._open.get(key)
        if plot is None or headers.get("ce_lineagereason") == b"duplicate":
            return
        self._owed[key] -= 1
        if token := headers.get("ce_lineagetoken"):
            event, type = headers["ce_lineageevent"].decode(), headers["ce_type"].decode()
            cause = Delivered(event, type, int(headers["ce_lineagedepth"]), token.decode())
            self._send(key, plot, plot.answers(cause))
            self._owed[key] += type in self._for_the_runtime
        elif isinstance(plot, Plan):
            self._on_refused_plan(message)
        if not self._owed[key]:
            del self._open[key], self._owed[key]

    def _send(self, key: bytes, plot: Plot, records: list[Raw]) -> None:
        for record in records:
            topic = self._topology.raw_topic(record.wiring)
            for _ in range(1 + plot.resends):
                self._producer.produce(topic, record.value, key, headers=[*record.headers.items()])
            self._owed[key] += record.gets_verdict
