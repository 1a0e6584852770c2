"""Many live lineages: the cost of an event, the worker's memory, and a restore from nothing."""

import random
import shutil
import time
from typing import NamedTuple

import psutil

from benchmarks import mix, report
from benchmarks.load import Cost, Load, deployment
from benchmarks.processes import disk_use, peak_memory
from benchmarks.tap import tokens_of

# Sending a backlog must take less than the session timeout of the suspended worker.
_BACKLOG = 50_000
_TIMED_LAPS = 3


class Figures(NamedTuple):
    microseconds_each: float
    peak_megabytes: float
    disk_megabytes: float
    start_seconds: float
    """On the disk that the last worker left."""
    restore_seconds: float
    """On an empty disk."""


class Population:
    def __init__(self, load: Load, sample: int) -> None:
        self._load, self._sample = load, sample
        self._tokens: dict[int, bytes] = {}
        self._lap = 0

    def grow(self, worker: psutil.Process, size: int) -> None:
        for first in range(len(self._tokens), size, _BACKLOG):
            self._send(worker, mix.roots(range(first, min(first + _BACKLOG, size))))

    def stir(self, worker: psutil.Process) -> Cost:
        """Children and loops in lineages picked at random from all, so no cache is favoured."""
        self._lap += 1
        picked = random.sample(range(len(self._tokens)), min(self._sample, len(self._tokens)))
        tokens = {lineage: self._tokens[lineage] for lineage in picked}
        return self._send(worker, mix.children(tokens, self._lap))

    def _send(self, worker: psutil.Process, events: list[mix.Event]) -> Cost:
        cost, arrivals = self._load.drain([worker], events)
        self._tokens |= tokens_of(arrivals)
        return cost


def figures_at(load: Load, population: Population, size: int) -> Figures:
    with load.worker() as worker:
        population.grow(worker, size)
        cost = Cost.total(population.stir(worker) for _ in range(_TIMED_LAPS))
        peak = peak_memory(worker)
    state = disk_use(load.state_folder())
    started = time.perf_counter()
    with load.worker():
        start = time.perf_counter() - started
    shutil.rmtree(load.state_folder())
    started = time.perf_counter()
    with load.worker() as worker:
        restore = time.perf_counter() - started
        population.stir(worker)  # Only restored paths can tell its loops from its spirals.
        peak = max(peak, peak_memory(worker))
    return Figures(cost.microseconds_each, peak / 1e6, state / 1e6, start, restore)


def measure(bootstrap: str, usual: int, sample: int) -> None:
    print("Live lineages on one worker")
    print("   lineages  µs of CPU each  peak MB   disk MB  restart, s  onto an empty disk, s")
    found = []
    with deployment(bootstrap) as load:
        population = Population(load, sample)
        for size in (usual, 10 * usual):
            found.append(one := figures_at(load, population, size))
            print(
                f"  {size:9,}{one.microseconds_each:16,.1f}{one.peak_megabytes:9,.0f}"
                f"{one.disk_megabytes:10,.0f}{one.start_seconds:12.1f}{one.restore_seconds:23.1f}",
                flush=True,
            )
        load.check_verdicts()
    small, large = found
    growth = large.microseconds_each / small.microseconds_each
    report.at_most(growth, 2, "the cost of an event, at ten times the lineages")
    report.at_most(large.peak_megabytes, 512, f"MB resident at the peak, with {10 * usual:,}")
    restore = large.restore_seconds / small.restore_seconds
    report.aside(restore, "the time to restore, at ten times the lineages (10 is linear)")
