"""One replica of the handlers, on the public API. CHAOS_CALLS names the file of recovery calls."""

import os
import time
from pathlib import Path

from lockgroove import App, Call, Event

_TASK_LAPS = 3
_REVIEW_SECONDS = 0.3  # long enough for a kill to land in it now and then


def assist(event: Event, call: Call) -> None:
    plot, lap = event.data["plot"], event.data["lap"] + 1
    call.spend(tokens=plot % 50, cost="0.007")
    if event.type == "task.open":
        call.emit("task.open" if lap < _TASK_LAPS else "task.done", {"plot": plot, "lap": lap})
    elif event.type == "ticket.changed":
        call.emit("ticket.pushed", {"plot": plot})
    else:
        call.expect("renderer", f"job-{plot}")
        call.emit("job.started", {"plot": plot})


def review(event: Event, call: Call) -> None:
    # First of all, so that a call which is killed is on record too.
    with Path(os.environ["CHAOS_CALLS"]).open("a") as calls:
        calls.write(f"{event.grant}\n")
    time.sleep(_REVIEW_SECONDS)
    call.emit("plan.approved", event.data)


if __name__ == "__main__":
    app = App()
    app.handler("assistant", concurrency=8)(assist)
    app.handler("review")(review)
    app.run()
