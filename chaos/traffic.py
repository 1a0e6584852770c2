"""Plays the plots with a plain Kafka client, which copies `ce_lineagetoken` and decodes nothing."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

from chaos.clock import Clock, GaveUpError
from chaos.cluster import client_settings
from chaos.plots import SLEEPS, Delivered, Plan, Plot, Raw
from chaos.topologies import Settings
from lockgroove.core.model.enums import Ruling

_MOST_OPEN_PLOTS = 4000
_RUNTIME_WIRINGS = (b"assistant", b"researcher")
_RUNTIME_TYPES = ("task.open", "ticket.changed", "job.requested", "question")


@dataclass
class _OpenPlot:
    plot: Plot
    owed: int = 0
    """Verdicts, and calls that have yet to show one."""
    called_for: set[bytes] = field(default_factory=set)


class Traffic:
    def __init__(
        self,
        bootstrap: str,
        topology: Settings,
        plots: Iterator[Plot],
        on_refused_plan: Callable[[Message], None],
    ) -> None:
        self.allowed = 0.0
        """New plots begin until they come to this many verdicts."""
        self.is_upgraded = False
        self.judged = self.parked = 0
        self._settings = client_settings(bootstrap)
        self._name, self._partitions = topology["name"], topology["partitions"]
        self._plots, self._on_refused_plan = plots, on_refused_plan
        self._upcoming = next(plots, None)
        self._planned = 0
        self._open: dict[bytes, _OpenPlot] = {}
        self._asleep: dict[str, deque[tuple[float, Plot, Raw]]] = {key: deque() for key in SLEEPS}
        self._sleeps: dict[str, float] = dict(SLEEPS)
        self._failures: list[KafkaError] = []
        self._is_stopped = False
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

    @property
    def is_idle(self) -> bool:
        """Whether all that is left waits for the operator, or is asleep."""
        is_waking = any(self._asleep[key] for key, seconds in self._sleeps.items() if not seconds)
        can_begin = self._upcoming and (self.is_upgraded or not self._upcoming.needs_upgrade)
        return not (can_begin or is_waking or self._open or len(self._producer))

    def wake(self, lifetime: str) -> None:
        """Ends the sleep of the records that wait to outlast that lifetime."""
        self._sleeps[lifetime] = 0

    def stop(self) -> None:
        self._is_stopped = True

    def run(self, clock: Clock) -> None:
        consumer = Consumer(
            self._settings
            | {
                "group.id": f"{self._name}.traffic",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "auto.offset.reset": "error",
                "fetch.queue.backoff.ms": 10,
            }
        )
        try:
            consumer.assign([at for ruling in Ruling for at in self._from_the_start(ruling)])
            unread = self._from_the_start("mirrored")
            while not self._is_stopped:
                if not clock.running:
                    raise GaveUpError(f"gave up on the traffic, with {len(self._open)} plots open")
                if unread and self.is_upgraded:
                    consumer.incremental_assign(unread)
                    unread = []
                self._begin_plots()
                self._wake_plots()
                for message in consumer.consume(2000, 0.02):
                    if not message.error():
                        self._hear(message)
                self._producer.poll(0)
                if self._failures:
                    raise GaveUpError(f"the traffic could not write: {self._failures[0].str()}")
        finally:
            consumer.close()
            self._producer.purge()

    def _from_the_start(self, topic: str) -> list[TopicPartition]:
        return [TopicPartition(f"{self._name}.{topic}", n, 0) for n in range(self._partitions)]

    def _begin_plots(self) -> None:
        while (plot := self._upcoming) and self._planned < self.allowed:
            if len(self._open) >= _MOST_OPEN_PLOTS or (plot.needs_upgrade and not self.is_upgraded):
                return
            self._send(plot, plot.opening())
            self._planned += plot.size
            self._upcoming = next(self._plots, None)

    def _wake_plots(self) -> None:
        for lifetime, asleep in self._asleep.items():
            while asleep and time.monotonic() - asleep[0][0] >= self._sleeps[lifetime]:
                _, plot, record = asleep[0]
                self._send(plot, [record])
                asleep.popleft()

    def _hear(self, message: Message) -> None:
        self.judged += 1
        key, headers = message.key() or b"", dict(cast("Any", message.headers()))
        reason, playing = headers.get("ce_lineagereason"), self._open.get(key)
        self.parked += reason == b"kill-switch"
        if playing is None or reason == b"duplicate":
            return
        called_for = headers.get("ce_lineagecause")
        if not called_for or headers["ce_lineagewiring"] not in _RUNTIME_WIRINGS:
            playing.owed -= 1
        elif called_for not in playing.called_for:
            playing.called_for.add(called_for)
            playing.owed -= 1
        if token := headers.get("ce_lineagetoken"):
            event, type = headers["ce_lineageevent"].decode(), headers["ce_type"].decode()
            cause = Delivered(event, type, int(headers["ce_lineagedepth"]), token.decode())
            self._answer(playing.plot, cause)
            playing.owed += type in _RUNTIME_TYPES
        elif isinstance(playing.plot, Plan):
            self._on_refused_plan(message)
        if playing.owed <= 0:
            del self._open[key]

    def _answer(self, plot: Plot, cause: Delivered) -> None:
        for record in plot.answers(cause):
            if record.outlasts:
                self._asleep[record.outlasts].append((time.monotonic(), plot, record))
            else:
                self._send(plot, [record])

    def _send(self, plot: Plot, records: list[Raw]) -> None:
        key = b"%d" % plot.number
        playing = self._open.setdefault(key, _OpenPlot(plot))
        for record in records:
            topic, headers = f"{self._name}.raw.{record.wiring}", [*record.headers.items()]
            for _ in range(1 + plot.resends):
                self._producer.produce(topic, record.value, key, headers=headers)  # type: ignore[arg-type]
            playing.owed += record.awaited
