"""How evenly several workers share the work, and what sharing adds to the CPU for each event."""

import sys
import time
from contextlib import ExitStack

import psutil
from confluent_kafka import ConsumerGroupState

from benchmarks import report
from benchmarks.load import Cost, Load, deployment
from benchmarks.processes import cpu_seconds
from lockgroove.core.model.names import Names

_LAPS = 3
_SETTLE_WITHIN = 120.0
_VERDICTS = "lockgroove_verdicts_total"


def wait_for_rebalance(load: Load, workers: int) -> None:
    """Until the groups hold still with every partition owned; a cooperative one moves in steps."""
    names, deadline = Names(load.name), time.monotonic() + _SETTLE_WITHIN
    count = load.topology.partitions
    wanted = {names.judge: count, names.stamp: count * len(load.topology.inputs())}

    def is_settled(group: str) -> bool:
        found = load.cluster.admin.describe_consumer_groups([group])[group].result()
        owned = sum(len(member.assignment.topic_partitions) for member in found.members)
        stable = found.state is ConsumerGroupState.STABLE
        return stable and len(found.members) == workers and owned >= wanted[group]

    while not all(map(is_settled, wanted)):
        if time.monotonic() > deadline:
            sys.exit(f"{workers} workers have not settled in {_SETTLE_WITHIN:.0f} s")
        time.sleep(0.5)


def used_so_far(load: Load, workers: list[psutil.Process]) -> list[tuple[float, float]]:
    return [(load.metric(_VERDICTS, n), cpu_seconds([one])) for n, one in enumerate(workers)]


def share(load: Load, workers: list[psutil.Process], lineages: int) -> tuple[Cost, float]:
    """The cost, and the busiest worker's CPU as a multiple of an even share."""
    before = used_so_far(load, workers)
    cost = load.run_shared(workers, lineages, _LAPS)
    pairs = list(zip(before, used_so_far(load, workers), strict=True))
    verdicts, cpu = ([now[index] - then[index] for then, now in pairs] for index in (0, 1))
    shares = (" ".join(f"{one / sum(used):.0%}" for one in used) for used in (verdicts, cpu))
    print(
        f"  {len(workers):7}{cost.events:9,}{cost.microseconds_each:16,.1f}{cost.rate:17,.0f}  "
        + "".join(f"{text:20}" for text in shares).rstrip(),
        flush=True,
    )
    return cost, max(cpu) / sum(cpu) * len(workers)


def measure(bootstrap: str, counts: list[int], usual: int) -> None:
    print(f"Workers that share a deployment, on {psutil.cpu_count()} cores with the load's sender")
    print("  workers   events  µs of CPU each  events a second  verdicts            CPU")
    found = {}
    for count in counts:
        with deployment(bootstrap) as load, ExitStack() as stack:
            workers = [stack.enter_context(load.worker(number)) for number in range(count)]
            wait_for_rebalance(load, count)
            list(load.run_paced(workers, 1000, 2, 2000))
            share(load, workers, usual)
            found[count] = share(load, workers, 10 * usual)
            load.check_verdicts()
    first, _ = found.pop(counts[0])
    for count, (cost, busiest) in found.items():
        report.aside(busiest, f"the busiest of {count} workers' CPU, of an even share")
        overhead = cost.microseconds_each / first.microseconds_each
        report.aside(overhead, f"CPU for each event with {count} workers, of that with {counts[0]}")
