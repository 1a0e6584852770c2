"""Prometheus metrics. Every label comes from the policy or from a fixed list of words."""

from bisect import bisect_right
from collections import Counter as Tally
from collections.abc import Iterator
from math import inf

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.metrics_core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from lockgroove.core.alarms import messages
from lockgroove.core.model.inputs import InputRecord
from lockgroove.core.model.verdict import Signal, Verdict
from lockgroove.core.policy.compiled import Policy
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import wall_clock

_LATENCIES = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, inf)
_SIGNAL_LABELS = ("kind", "severity", "wiring", "owner")


class _Latencies(Collector):
    """A histogram that takes a whole batch at once."""

    def __init__(self) -> None:
        self._totals = [0] * len(_LATENCIES), 0

    def observe(self, milliseconds: list[int]) -> None:
        """They are in order."""
        counts, total = self._totals
        new = (bisect_right(milliseconds, bound * 1000) for bound in _LATENCIES)
        self._totals = [a + b for a, b in zip(counts, new, strict=True)], total + sum(milliseconds)

    def collect(self) -> Iterator[HistogramMetricFamily]:
        counts, total = self._totals
        yield HistogramMetricFamily(
            "lockgroove_latency_seconds",
            "Time from a raw record's arrival to its committed verdict.",
            buckets=list(zip(map(floatToGoString, _LATENCIES), counts, strict=True)),
            sum_value=total / 1000,
        )


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.lag = Gauge(
            "lockgroove_lag_records",
            "Consumer lag, in offsets, of this worker's partitions.",
            ["stage"],
            registry=registry,
        )
        self.state_bytes = Gauge(
            "lockgroove_state_bytes", "Size of the local tables.", ["table"], registry=registry
        )
        self.waiting = Gauge(
            "lockgroove_outbox_waiting_records",
            "Records of this worker's partitions that wait for an earlier one, or for their topic.",
            registry=registry,
        )
        self._verdicts = Counter(
            "lockgroove_verdicts",
            "Committed verdicts.",
            ["wiring", "verdict", "reason"],
            registry=registry,
        )
        self._latency = _Latencies()
        registry.register(self._latency)
        self._signals = Counter(
            "lockgroove_signals",
            "Events that raised an alarm or were counted in one.",
            _SIGNAL_LABELS,
            registry=registry,
        )
        # A rule on a counter's increase would miss the first loop, which has no sample before it.
        self._last_signal = Gauge(
            "lockgroove_last_signal_timestamp_seconds",
            "When this worker last judged an event that counts towards an alarm.",
            _SIGNAL_LABELS,
            registry=registry,
        )
        self._stopped = Gauge(
            "lockgroove_wiring_stopped",
            "1 while a wiring's kill switch is tripped, or a person has stopped it.",
            ["wiring", "owner"],
            registry=registry,
        )
        self._paused = Gauge(
            "lockgroove_input_paused",
            "1 while a raw partition, or with partition -1 a whole topic, cannot be read.",
            ["wiring", "owner", "topic", "partition", "reason"],
            registry=registry,
        )
        self._paused_labels: set[tuple[object, ...]] = set()

    def show_paused(self, paused: list[InputRecord], policy: Policy) -> None:
        wirings = policy.topology.inputs() if paused else {}
        labels: set[tuple[object, ...]] = {
            (wiring, policy.wiring(wiring).owner, one.topic, one.partition, one.trouble)
            for one in paused
            for wiring in [wirings.get(one.topic, "")]
        }
        for gone in self._paused_labels - labels:
            self._paused.remove(*gone)
        for one in labels:
            self._paused.labels(*one).set(1)
        self._paused_labels = labels

    def count(self, verdicts: list[Verdict], arrivals: list[int], signals: list[Signal]) -> None:
        now = wall_clock()
        tally = Tally((one.wiring, one.verdict, one.reason or "") for one in verdicts)
        for labels, count in tally.items():
            self._verdicts.labels(*labels).inc(count)
        self._latency.observe(sorted(max(now - arrival, 0) for arrival in arrivals))
        for one in signals:
            about = one.kind, messages.severity(one), one.wiring, one.owner
            self._signals.labels(*about).inc(one.count)
            self._last_signal.labels(*about).set(now / 1000)

    def show_switches(self, controls: Controls) -> None:
        self._stopped.clear()
        for name, wiring in controls.policy.topology.wirings.items():
            self._stopped.labels(name, wiring.owner).set(controls.is_stopped(name))
