"""What order costs: one wiring that is delivered to a topic of its own, with and without it."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import psutil

from benchmarks import mix, report
from benchmarks.load import Cost, Load, broker, deployment
from benchmarks.tap import tokens_of
from lockgroove.kafka.topics import alter_topics

LAPS = 3
CASES = {
    "delivered": "",
    "unordered": 'deliver_to = "{name}.guarded", ordered = false',
    "ordered": 'deliver_to = "{name}.guarded"',
    "own gzip": 'deliver_to = "{name}.guarded"',
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--lineages", type=int, default=15_000, help=f"each goes {LAPS} laps")
    parser.add_argument("--hops", type=int, default=200, help="one at a time, for latency")
    parser.add_argument("--rounds", type=int, default=3, help="take turns, and show the medians")
    return parser.parse_args()


@contextmanager
def running(bootstrap: str, case: str) -> Iterator[tuple[Load, psutil.Process]]:
    with deployment(bootstrap, step=CASES[case]) as load, load.worker() as worker:
        if case == "own gzip":  # as for a topic that was created with Kafka's defaults
            alter_topics(load.cluster, "compression.type", {f"{load.name}.guarded": "producer"})
        # This also mixes the lineages in every raw partition, so that none is in order by itself.
        list(load.run_paced([worker], 1000, 2, 2000))
        yield load, worker
        load.check_verdicts()
        outbox = load.cluster.end_offsets(load.cluster.partitions(f"{load.name}.outbox"))
        assert any(outbox.values()) == (case in ("ordered", "own gzip")), (
            "only order takes the outbox"
        )


def measure_cost(load: Load, worker: psutil.Process, lineages: int) -> Cost:
    """Of the handler's events alone. The roots are the same in every case."""
    costs, (_, arrivals) = [], load.drain([worker], mix.roots(range(lineages)))
    for lap in range(1, LAPS + 1):
        cost, arrivals = load.drain([worker], mix.children(tokens_of(arrivals), lap))
        costs.append(cost)
    return Cost.total(costs)


def main() -> None:
    arguments = parse_arguments()
    costs, hops = defaultdict(list), defaultdict(list)
    with broker() as bootstrap:
        print(f"  {'':12}{'µs of CPU each':>16}{'events a second':>17}{'a quiet hop, ms':>17}")
        for case in [*CASES] * arguments.rounds:
            with running(bootstrap, case) as (load, worker):
                cost = measure_cost(load, worker, arguments.lineages)
                hops[case].append(median(load.quiet_hops(worker, arguments.hops)))
            costs[case].append(cost.microseconds_each)
            figures = f"{cost.microseconds_each:16,.1f}{cost.rate:17,.0f}{hops[case][-1]:17.1f}"
            print(f"  {case:12}{figures}", flush=True)

    def ratio(figures: dict[str, list[float]], case: str, base: str) -> float:
        return median(figures[case]) / median(figures[base])

    report.at_most(ratio(hops, "ordered", "unordered"), 2, "a quiet hop, ordered over unordered")
    report.at_most(ratio(costs, "ordered", "unordered"), 1.5, "CPU, ordered over unordered")
    report.aside(ratio(hops, "ordered", "delivered"), "a quiet hop, ordered over no `deliver_to`")
    report.aside(ratio(costs, "ordered", "delivered"), "CPU, ordered over no `deliver_to`")


if __name__ == "__main__":
    main()
