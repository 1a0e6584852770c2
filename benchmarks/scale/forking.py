"""How long quiet lineages wait for a handler that is also feeding a runaway.

Each of the runaway's events makes the handler emit ten more, until the `events` budget is spent.
There is one partition and one lane, so every quiet lineage shares both with it.
"""

import sys
import time
from pathlib import Path

from benchmarks import report
from benchmarks.load import Load, deployment
from benchmarks.processes import pinned, require_running
from lockgroove import App, Call, Event

_FAN_OUT = 10
_QUIET_RATE = 10
_SECONDS_AFTER = 10
_PATIENCE = 120
_ROOT = Path(__file__).parents[2]


def step(event: Event, call: Call) -> None:
    if event.subject == "runaway":
        for branch in range(_FAN_OUT):
            call.emit("order.split", f"{event.event_id}/{branch}")
    else:
        print("waited", time.time() - event.data, flush=True)


def waits_beside(load: Load, runaway: int) -> list[float]:
    """Milliseconds from sending to the call, until a while after the runaway has that many."""
    log = load.folder / "handler.log"
    source = App(load.topology, bootstrap=load.cluster.bootstrap).source("start")
    environment = load.environment | {"PYTHONPATH": str(_ROOT)}
    with pinned([sys.executable, "-m", __name__], environment, log, core=1) as handler:
        while "] ready" not in log.read_text():
            require_running([handler])
            time.sleep(0.05)
        if runaway:
            source.send("order.placed", "root", subject="runaway")
        sent = left = 0
        while left < _SECONDS_AFTER * _QUIET_RATE:
            require_running([handler])
            source.send("order.placed", time.time(), subject=f"quiet/{sent}")
            sent += 1
            left += bool(left) or load.metric("lockgroove_verdicts_total") - sent >= runaway - 1
            time.sleep(1 / _QUIET_RATE)
        deadline = time.monotonic() + _PATIENCE
        while len(waits := log.read_text().split("waited ")[1:]) < sent:
            if time.monotonic() > deadline:
                sys.exit(f"MISSED: {sent - len(waits)} of {sent} quiet events are still waiting")
            time.sleep(0.1)
    return [float(wait.split()[0]) * 1000 for wait in waits]


def measure(bootstrap: str, usual: int) -> None:
    print(
        f"Quiet lineages, on one partition and one handler with a runaway that forks by {_FAN_OUT}"
    )
    print(f"  {'runaway':>9}   events  p50, ms  p99, ms")
    tails = []
    for runaway in (0, usual, 10 * usual):
        settings = f"partitions = 1\nbudget.events = {runaway or 1}"
        with deployment(bootstrap, settings) as load, load.worker():
            waits = waits_beside(load, runaway)
        median, tail = (report.percentile(waits, share) for share in (0.5, 0.99))
        print(f"  {runaway:9,}{len(waits):9,}{median:9,.0f}{tail:9,.0f}", flush=True)
        tails.append(tail)
    report.at_most(tails[2] / tails[1], 2, "p99, at ten times the runaway")
    report.aside(tails[2] / tails[0], "p99, of what it is with no runaway")


if __name__ == "__main__":
    app = App()
    app.handler("step")(step)
    app.run()
