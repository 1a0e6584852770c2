"""The worker beside its peers: CPU for each event, events a second and latency, in one run."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks import mix, report, steps
from benchmarks.load import Cost, Load, broker, deployment
from benchmarks.peers.environments import python_for
from benchmarks.peers.launch import FRAMEWORKS, peer
from chaos.first_release import check_out
from lockgroove.worker.app import BATCH_SIZE

TITLES = {
    "worker": "Lockgroove",
    "released": "Lockgroove 0.1.0",
    "streams": "A lean guard on Kafka Streams",
    "bare": "Two bare hops that only copy",
    "quix": "The core on Quix Streams",
    "faust": "The core on stock Faust",
}
LAPS = 6
_WARMING_ROUNDS = {"streams": 2}  # Its compiler is busy for the first 100,000 events.


class Contender(NamedTuple):
    load: Load
    process: psutil.Process
    lineages: int

    def cost(self) -> Cost:
        return self.load.run(self.process, self.lineages, LAPS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add, peers = parser.add_argument, [name for name in TITLES if name != "worker"]
    add("--peers", nargs="*", choices=peers, default=peers, help="none measures only the worker")
    add("--lineages", type=int, default=10_000, help=f"each goes {LAPS} laps")
    add("--faust-lineages", type=int, default=1500, help="for Faust, at most")
    add("--batch-size", type=int, default=BATCH_SIZE, help="records in a transaction of one hop")
    add("--rounds", type=int, default=3, help="take turns this often, and show each one's median")
    add("--rate", type=int, default=1000, help="events a second, for latency")
    add("--seconds", type=int, default=20, help="of latency at that rate; 0 leaves it out")
    add("--hops", type=int, default=200, help="events sent one at a time; 0 leaves them out")
    return parser.parse_args()


@contextmanager
def contender(bootstrap: str, name: str, arguments: argparse.Namespace) -> Iterator[Contender]:
    lineages = (
        min(arguments.lineages, arguments.faust_lineages) if name == "faust" else arguments.lineages
    )
    with deployment(bootstrap, copies=name == "bare") as load:
        if name == "released":
            load.environment |= check_out(load.folder / name)
        with (
            load.worker(0, "--batch-size", str(arguments.batch_size))
            if name in ("worker", "released")
            else peer(load, name, arguments.batch_size)
        ) as process:
            # Joining the group, opening stores and first calls are not part of an event's cost.
            list(load.run_paced([process], min(lineages, 1000), 2, 2000))
            for _ in range(_WARMING_ROUNDS.get(name, 0)):
                load.run(process, lineages, LAPS)
            yield Contender(load, process, lineages)
            load.check_verdicts()


def compare_costs(contenders: dict[str, Contender], rounds: int) -> dict[str, float]:
    print(
        f"Backlogs of {len(mix.payload(9999, 1)):,}-byte events, on one core, every verdict checked"
    )
    print(f"  {'':30}{'events':>9}{'µs of CPU each':>16}{'events a second':>17}")
    costs: dict[str, list[float]] = {name: [] for name in contenders}
    for name in [*contenders] * rounds:
        cost = contenders[name].cost()
        costs[name].append(cost.microseconds_each)
        figures = f"{cost.events:9,}{cost.microseconds_each:16,.1f}{cost.rate:17,.0f}"
        print(f"  {TITLES[name]:30}{figures}", flush=True)
    if "faust" in costs:
        print("  Faust is not exactly once here: it sends verdicts outside its transactions.")
    return {name: median(found) for name, found in costs.items()}


def compare_latencies(
    contenders: dict[str, Contender], rate: int, seconds: int
) -> dict[str, float]:
    """The p99 of the delivered events, in milliseconds."""
    print(f"From raw to delivered, at {rate:,} events a second")
    print(f"  {'':30}{'events':>9}{'p50, ms':>16}{'p99, ms':>17}")
    tails = {}
    for name, (load, process, _) in contenders.items():
        laps = load.run_paced([process], max(rate * seconds // LAPS, 1), LAPS, rate)
        latencies = [one.latency * 1000 for lap in laps for one in lap if not one.event.loops]
        middle, tails[name] = (report.percentile(latencies, share) for share in (0.5, 0.99))
        print(f"  {TITLES[name]:30}{len(latencies):9,}{middle:16,.1f}{tails[name]:17,.1f}")
    return tails


def compare_hops(contenders: dict[str, Contender], hops: int) -> dict[str, float]:
    """They take turns event by event, so that each meets the same broker."""
    print("A quiet hop: the median from raw to delivered, one event at a time")
    turns = zip(
        *(one.load.quiet_hops(one.process, hops) for one in contenders.values()), strict=True
    )
    medians = dict(zip(contenders, map(median, zip(*turns, strict=True)), strict=True))
    for name, milliseconds in medians.items():
        print(f"  {TITLES[name]:30}{milliseconds:9.1f} ms")
    return medians


def show_ratios(costs: dict[str, float], tails: dict[str, float], hops: dict[str, float]) -> None:
    print("Lockgroove, as a multiple of each peer")
    ours = costs["worker"]
    for name, target in {"released": 1, "streams": 1.2, "bare": 4}.items():
        if name in costs:
            report.at_most(ours / costs[name], target, f"CPU for each event: {TITLES[name]}")
    for name, target in {"quix": 1.5, "faust": 6}.items():
        if name in costs:
            report.at_least(costs[name] / ours, target, f"events a CPU second: {TITLES[name]}")
    if "released" in hops:
        report.at_most(hops["worker"] / hops["released"], 1, f"a quiet hop: {TITLES['released']}")
    if "bare" in tails:
        report.at_most(tails["worker"] / tails["bare"], 2, f"p99 latency: {TITLES['bare']}")


def show_native_estimate(costs: dict[str, float], stages: dict[str, float]) -> None:
    estimate = costs["worker"] - stages[steps.STAMP] + stages[steps.COMPILED]
    print(f"If a stamp cost only its compiled calls, an event would take {estimate:.0f} µs")
    for name in ("streams", "bare"):
        if name in costs:
            report.aside(estimate / costs[name], f"CPU for each event: {TITLES[name]}")


def main() -> None:
    arguments = parse_arguments()
    for name in set(FRAMEWORKS) & set(arguments.peers):
        python_for(name)
    with broker() as bootstrap, ExitStack() as stack:
        running = {
            name: stack.enter_context(contender(bootstrap, name, arguments))
            for name in ["worker", *arguments.peers]
        }

        def only(*names: str) -> dict[str, Contender]:
            return {name: running[name] for name in names if name in running}

        costs, tails, hops = compare_costs(running, arguments.rounds), {}, {}
        if arguments.seconds:
            paced = only("worker", "streams", "bare")
            tails = compare_latencies(paced, arguments.rate, arguments.seconds)
        if arguments.hops:
            hops = compare_hops(only("worker", "released", "streams"), arguments.hops)
    show_ratios(costs, tails, hops)
    steps.show(stages := steps.measure(min(arguments.lineages, 1000)))
    show_native_estimate(costs, stages)


if __name__ == "__main__":
    main()
