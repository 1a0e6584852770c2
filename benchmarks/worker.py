"""One worker's events a second, and its CPU for each event, from raw topic to verdict."""

import argparse
import json

from benchmarks.load import deployment, payload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lineages", type=int, default=25_000)
    parser.add_argument("--laps", type=int, default=6)
    arguments = parser.parse_args()
    with deployment() as load, load.worker() as worker:
        load.run(worker, 10_000, 2)  # The broker's JVM needs warming.
        cost = load.run(worker, arguments.lineages, arguments.laps)
        memory = worker.memory_info().rss
        load.check_verdicts()
    size = len(json.dumps(payload(10_000, 1), separators=(",", ":")))
    print(f"{cost.events:,} events of {size:,} bytes, exactly once, with every verdict checked")
    print(f"  {cost.events / cost.seconds:8,.0f} events a second")
    print(f"  {cost.cpu_seconds / cost.events * 1e6:8,.0f} µs of the worker's CPU for each event")
    print(f"  {memory / 2**20:8,.0f} MiB resident")


if __name__ == "__main__":
    main()
