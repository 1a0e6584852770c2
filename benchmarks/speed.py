"""The worker beside its peers: CPU for each event, events a second and latency, in one run."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from benchmarks import mix, report
from benchmarks.load import Cost, Load, broker, deployment
from benchmarks.peers.environments import python_for
from benchmarks.peers.launch import FRAMEWORKS, peer
from lockgroove.worker.app import BATCH_SIZE

TITLES = {
    "worker": "Lockgroove",
    "bare": "Two bare hops that only copy",
    "quix": "The core on Quix Streams",
    "faust": "The core on stock Faust",
}
LAPS = 6


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, peers = parser.add_argument, [name for name in TITLES if name != "worker"]
    add("--peers", nargs="*", choices=peers, default=peers, help="none measures only the worker")
    add("--lineages", type=int, default=15_000, help=f"each goes {LAPS} laps")
    add("--faust-lineages", type=int, default=5000, help="for Faust, at most")
    add("--batch-size", type=int, default=BATCH_SIZE, help="records in a transaction of one hop")
    add("--rounds", type=int, default=1, help="take turns this often, and show each one's median")
    add("--rate", type=int, default=1000, help="events a second, for latency")
    add("--seconds", type=int, default=20, help="of latency; 0 leaves it out")
    return parser.parse_args()


@contextmanager
def contender(bootstrap: str, name: str, batch_size: int) -> Iterator[tuple[Load, psutil.Process]]:
    with (
        deployment(bootstrap, copies=name == "bare") as load,
        load.worker(0, "--batch-size", str(batch_size))
        if name == "worker"
        else peer(load, name, batch_size) as process,
    ):
        # Joining the group, opening stores and first calls are not part of an event's cost.
        list(load.run_paced([process], 1000, 2, 2000))
        yield load, process
        load.check_verdicts()


def measure_cost(bootstrap: str, name: str, arguments: argparse.Namespace) -> Cost:
    most = arguments.faust_lineages if name == "faust" else arguments.lineages
    with contender(bootstrap, name, arguments.batch_size) as (load, process):
        return load.run(process, min(most, arguments.lineages), LAPS)


def measure_latencies(bootstrap: str, name: str, arguments: argparse.Namespace) -> list[float]:
    """Milliseconds, of the events that the worker delivers."""
    lineages = max(arguments.rate * arguments.seconds // LAPS, 1)
    with contender(bootstrap, name, arguments.batch_size) as (load, process):
        laps = load.run_paced([process], lineages, LAPS, arguments.rate)
        return [one.latency * 1000 for lap in laps for one in lap if not one.event.loops]


def compare_costs(bootstrap: str, arguments: argparse.Namespace) -> dict[str, float]:
    size = len(mix.payload(arguments.lineages, 1))
    print(f"Backlogs of {size:,}-byte events, on one core, with every verdict checked")
    print(f"  {'':30}{'events':>9}{'µs of CPU each':>16}{'events a second':>17}")
    costs: dict[str, list[float]] = defaultdict(list)
    for name in ["worker", *arguments.peers] * arguments.rounds:
        cost = measure_cost(bootstrap, name, arguments)
        costs[name].append(cost.microseconds_each)
        figures = f"{cost.events:9,}{cost.microseconds_each:16,.1f}{cost.rate:17,.0f}"
        print(f"  {TITLES[name]:30}{figures}", flush=True)
    if "faust" in costs:
        print("  Faust is not exactly once here: it sends verdicts outside its transactions.")
    return {name: report.percentile(rounds, 0.5) for name, rounds in costs.items()}


def compare_latencies(bootstrap: str, arguments: argparse.Namespace) -> dict[str, float]:
    print(f"From raw to delivered, at {arguments.rate:,} events a second")
    print(f"  {'':30}{'events':>9}{'p50, ms':>16}{'p99, ms':>17}")
    tails: dict[str, list[float]] = defaultdict(list)
    for name in ["worker", *({"bare"} & set(arguments.peers))] * arguments.rounds:
        latencies = measure_latencies(bootstrap, name, arguments)
        median, tail = (report.percentile(latencies, share) for share in (0.5, 0.99))
        tails[name].append(tail)
        print(f"  {TITLES[name]:30}{len(latencies):9,}{median:16,.1f}{tail:17,.1f}", flush=True)
    return {name: report.percentile(rounds, 0.5) for name, rounds in tails.items()}


def show_ratios(costs: dict[str, float], tails: dict[str, float]) -> None:
    print("Lockgroove, as a multiple of each peer")
    ours = costs["worker"]
    if "faust" in costs:
        report.at_least(costs["faust"] / ours, 6, "events for each CPU second, of Faust's")
    if "quix" in costs:
        report.at_least(costs["quix"] / ours, 1.5, "events for each CPU second, of Quix's")
    if "bare" in costs:
        report.at_most(ours / costs["bare"], 6, "CPU for each event, of the bare hops'")
    if "bare" in tails:
        report.at_most(tails["worker"] / tails["bare"], 2, "p99 latency, of the bare hops'")


def main() -> None:
    arguments = parse_arguments()
    for name in set(FRAMEWORKS) & set(arguments.peers):
        python_for(name)
    with broker() as bootstrap:
        measure_cost(bootstrap, "bare", arguments)  # Or whoever is first would warm the JVM.
        costs = compare_costs(bootstrap, arguments)
        tails = compare_latencies(bootstrap, arguments) if arguments.seconds else {}
    if arguments.peers:
        show_ratios(costs, tails)


if __name__ == "__main__":
    main()
