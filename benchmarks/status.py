"""`status` on a deployment that has been busy for the last hour."""

import argparse
import time
from statistics import median

from benchmarks.audit import measure
from benchmarks.load import Load, deployment
from lockgroove.audit.status.monitor import StatusMonitor
from lockgroove.core.model.names import Names
from lockgroove.kafka.control import Controls


def report(load: Load, events: int) -> None:
    runs = [measure(load, "status") for _ in range(5)]
    exact, took, _ = measure(load, "status", "--exact")
    assert sum(exact["last_hour"]["verdicts"].values()) == events
    error = max(
        abs(guess["verdicts"][ruling] - count) / count
        for guess, row in zip(
            *(one["last_hour"]["wirings"] for one in (runs[0][0], exact)), strict=True
        )
        for ruling, count in row["verdicts"].items()
        if count
    )
    with (
        Controls.of_deployment(load.cluster, Names(load.name)) as controls,
        StatusMonitor(controls) as monitor,
    ):
        monitor.status()
        started = time.perf_counter()
        for _ in range(10):
            monitor.status()
        again = (time.perf_counter() - started) / 10
    print(f"{events:,} verdicts: status took {median(run[1] for run in runs):.1f} s, and", end=" ")
    print(f"{took:.1f} s with --exact. Its worst count was {error:.1%} off.")
    print(f"  Asking again in one process, as the console does, took {again:.2f} s.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    lineages, events = parser.parse_args().events // 1100, 0
    with deployment() as load, load.worker() as worker:
        for share in (1, 9, 90):
            events += load.run(worker, lineages * share, 10).events
            report(load, events)


if __name__ == "__main__":
    main()
