"""What a permit adds to a call, and how far a fan-out overshoots its budget without one."""

import argparse
import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Queue
from statistics import median
from threading import Thread

import structlog

from benchmarks import report
from benchmarks.load import broker, deployment
from lockgroove import App, Call, Event, Source
from lockgroove.runtime.handler import Function

CALLS_IN_BUDGET, FAN_OUT = 50, 500
TOKENS = 1_000_000 // CALLS_IN_BUDGET
CASES = {"no reserve": "", "reserve": f"reserve.tokens = {TOKENS}"}
CONCURRENCY = 8
DURATIONS = (0, 0.01, 0.1, 1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--hops", type=int, default=200, help="one at a time, for latency")
    parser.add_argument("--rounds", type=int, default=3, help="take turns, and show the medians")
    return parser.parse_args()


class Handlers:
    """A chain that times its own hops, and a fan-out that counts its own calls."""

    def __init__(self) -> None:
        self.hops: list[float] = []
        self.reports: list[float] = []
        self.calls = 0
        self.ended: Queue[None] = Queue()

    def handle(self, event: Event, call: Call) -> None:
        if event.type == "order.chained":
            self._chain(event.data, call)
        elif event.type == "order.split":
            for number in range(FAN_OUT):
                call.emit("order.worked", [number, event.data], key=str(number))
        else:
            self.calls += 1
            time.sleep(event.data[1])
            call.spend(tokens=TOKENS)

    def _chain(self, data: dict[str, float], call: Call) -> None:
        self.hops.append((time.perf_counter() - data["sent"]) * 1000)
        time.sleep(0.05)  # So that the worker falls quiet.
        if data["left"]:
            call.emit("order.chained", {"left": data["left"] - 1, "sent": time.perf_counter()})
        else:
            started = time.perf_counter()
            for _ in range(10):
                call.spend(tokens=1)
            self.reports.append((time.perf_counter() - started) * 100)
            self.ended.put(None)


@contextmanager
def serving(app: App, function: Function) -> Iterator[Source]:
    app.handler("step", concurrency=CONCURRENCY)(function)
    stop = asyncio.Event()
    thread = Thread(target=asyncio.run, args=(app.serve(stop),))
    thread.start()
    try:
        yield app.source("start")
    finally:
        stop.set()
        thread.join()


def measure(bootstrap: str, case: str, hops: int) -> dict[str, float]:
    handlers = Handlers()
    with deployment(bootstrap, step=CASES[case]) as load, load.worker():
        app = App(load.topology, bootstrap=bootstrap)
        app.on_exhausted("start")(lambda _: handlers.ended.put(None))
        with serving(app, handlers.handle) as source:
            source.send("order.chained", {"left": hops, "sent": time.perf_counter()})
            handlers.ended.get(timeout=300)
            figures = {"hop, ms": median(handlers.hops[1:]), "spend, ms": median(handlers.reports)}
            for duration in DURATIONS:
                handlers.calls = 0
                source.send("order.split", duration)
                handlers.ended.get(timeout=300)
                # For the rest to be skipped, or to show that they are not.
                time.sleep(3 + duration)
                figures[f"calls of {duration} s"] = handlers.calls
    return figures


def main() -> None:
    arguments, runs = parse_arguments(), defaultdict(list)
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    with broker() as bootstrap:
        print(f"  {FAN_OUT} calls, {CONCURRENCY} at a time, on a budget for {CALLS_IN_BUDGET}")
        for case in [*CASES] * arguments.rounds:
            runs[case].append(figures := measure(bootstrap, case, arguments.hops))
            said = "; ".join(f"{name} {figure:.4g}" for name, figure in figures.items())
            print(f"  {case:12}{said}", flush=True)

    def typical(case: str, name: str) -> float:
        return median(run[name] for run in runs[case])

    hop = typical("no reserve", "hop, ms")
    report.at_most(typical("reserve", "hop, ms") / hop - 1, 2, "quiet hops that a permit adds")
    for name in (f"calls of {duration} s" for duration in DURATIONS):
        most = max(run[name] for run in runs["reserve"])
        report.at_most(most / CALLS_IN_BUDGET, 1, f"spent over budget, {name}, with `reserve`")
        overshoot = typical("no reserve", name) / CALLS_IN_BUDGET
        report.aside(overshoot, f"spent over budget, {name}, without")


if __name__ == "__main__":
    main()
