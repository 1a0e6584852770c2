"""The latency of quiet lineages, alone and while the worker drains one lineage's flood.

A partition is a queue, so a lineage that shares the flood's raw or journal partition waits behind
it. Those neighbours are shown apart from the rest.
"""

from collections.abc import Iterator
from itertools import count, cycle, islice, takewhile

import psutil

from benchmarks import mix, report
from benchmarks.load import Load, deployment
from benchmarks.tap import Arrival, tokens_of
from lockgroove.core.model.journal import EventId
from lockgroove.kafka.messages import verdict_of

# No budget stops the flood: delivering an event costs more than refusing it.
_SETTINGS = "budget.events = 1000000000"
_RUNAWAY = 0
_QUIET_LINEAGES = 600
_SECONDS_ALONE = 10


def partitions_of(arrival: Arrival) -> tuple[int, int]:
    """Its raw partition, and its journal partition."""
    verdict, _, record = verdict_of(arrival.message)
    return record.partition, EventId.parse(verdict.event).partition


class Neighbourhood:
    def __init__(self, load: Load, worker: psutil.Process, rate: int) -> None:
        self._load, self._worker, self._rate = load, worker, rate
        _, roots = load.drain([worker], mix.roots(range(1 + _QUIET_LINEAGES)))
        self._tokens = tokens_of(roots)
        places = {one.event.lineage: partitions_of(one) for one in roots}
        raw, partition = places.pop(_RUNAWAY)
        self._quiet = sorted(places)
        self.neighbours = {one for one, at in places.items() if at[0] == raw or at[1] == partition}
        self._laps = count(1)

    def alone(self) -> tuple[list[float], list[float]]:
        return self._latencies(islice(self._quiet_events(), _SECONDS_ALONE * self._rate))

    def beside(self, flood: int) -> tuple[list[float], list[float]]:
        self._load.pile_up([self._worker], [self._child(_RUNAWAY) for _ in range(flood)])
        # With only a second's worth of events unanswered, the flood is as good as over.
        tap = self._load.tap
        events = takewhile(lambda _: tap.outstanding > self._rate, self._quiet_events())
        return self._latencies(events)

    def _child(self, lineage: int) -> mix.Event:
        return mix.event(lineage, next(self._laps), self._tokens[lineage])

    def _quiet_events(self) -> Iterator[mix.Event]:
        return map(self._child, cycle(self._quiet))

    def _latencies(self, events: Iterator[mix.Event]) -> tuple[list[float], list[float]]:
        """Milliseconds, on other partitions and on the flood's."""
        others, neighbours = [], []
        for one in self._load.pace([self._worker], events, self._rate):
            if (lineage := one.event.lineage) != _RUNAWAY:
                (neighbours if lineage in self.neighbours else others).append(one.latency * 1000)
        if not (others and neighbours):
            raise SystemExit("the flood was over too soon to tell; raise --flood")
        return others, neighbours


def show(flood: int, groups: tuple[list[float], list[float]]) -> list[float]:
    tails = [report.percentile(group, 0.99) for group in groups]
    columns = (
        f"{len(group):9,}{report.percentile(group, 0.5):9,.0f}{tail:9,.0f}"
        for group, tail in zip(groups, tails, strict=True)
    )
    print(f"  {flood:9,}{''.join(columns)}", flush=True)
    return tails


def measure(bootstrap: str, usual: int, rate: int) -> None:
    print(f"Quiet lineages at {rate:,} events a second, beside one lineage's backlog")
    print(f"  {'':9}{'on other partitions':>27}{'on one of the flood':>27}")
    print(f"  {'flood':>9}{'   events  p50, ms  p99, ms' * 2}")
    with deployment(bootstrap, _SETTINGS) as load, load.worker() as worker:
        quiet = Neighbourhood(load, worker, rate)
        alone = show(0, quiet.alone())
        small, large = (show(flood, quiet.beside(flood)) for flood in (usual, 10 * usual))
        load.check_verdicts()
    share = len(quiet.neighbours) / _QUIET_LINEAGES
    report.at_most(large[0] / small[0], 2, "p99 on other partitions, at ten times the flood")
    report.at_most(
        large[1] / small[1], 2, f"the same, for the {share:.0%} that share a partition with it"
    )
    report.aside(large[0] / alone[0], "p99 on other partitions, of what it is with no flood")
