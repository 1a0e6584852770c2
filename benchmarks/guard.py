"""What one step inside a call costs, with 1 KB of data. In memory, with no broker."""

import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import report
from lockgroove import App, Call, Event, Guard
from lockgroove.testing import Driver
from lockgroove.topology import parse_topology

TOPOLOGY = """
name = "steps"
budget.tokens = 1000000000
wirings.tasks = { kind = "source", owner = "bench" }
wirings.agent = { kind = "handler", owner = "bench", consumes = ["task"] }
"""
ROUNDS, SAMPLE, LATE = 7, 200, 10_000
DATA = {f"field{number:02}": "x" * 38 for number in range(20)}

Costs = tuple[float, float]
"""Microseconds for each of the first steps, and for each of those from step LATE on."""


def time_steps(steps: Call | Guard) -> Costs:
    def microseconds(numbers: range) -> float:
        started = time.process_time()
        for number in numbers:
            steps.step("tool.result", DATA | {"n": number}, subject="search", tokens=3)
        return (time.process_time() - started) / len(numbers) * 1e6

    # Setting up, and the first extensions of a reservation, are paid once.
    microseconds(range(SAMPLE))
    early = microseconds(range(SAMPLE, 2 * SAMPLE))
    microseconds(range(2 * SAMPLE, LATE))
    return early, microseconds(range(LATE, LATE + SAMPLE))


def in_a_guard() -> Costs:
    return time_steps(Guard(tokens=10**9))


def in_a_guard_with_state() -> Costs:
    with TemporaryDirectory() as folder, Guard(tokens=10**9, state=Path(folder, "state")) as guard:
        return time_steps(guard)


def in_a_call() -> Costs:
    app, costs = App(parse_topology(TOPOLOGY)), []

    @app.handler("agent")
    def agent(event: Event, call: Call) -> None:
        costs.append(time_steps(call))

    Driver(app).send("tasks", "task")
    return costs[0]


def medians(measure: Callable[[], Costs]) -> Costs:
    early, late = zip(*(measure() for _ in range(ROUNDS)), strict=True)
    return median(early), median(late)


def main() -> None:
    print("A step with 1 KB of data and a charge, in microseconds of CPU")
    for name, measure in (("call.step", in_a_call), ("guard.step", in_a_guard)):
        early, late = medians(measure)
        report.at_most(early, 100, name)
        report.at_most(late / early, 2, f"{name} at step {LATE:,}, as a ratio")
    report.aside(medians(in_a_guard_with_state)[1], f"guard.step with `state`, at step {LATE:,}")


if __name__ == "__main__":
    main()
