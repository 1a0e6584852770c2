"""One replica of the handlers, on the public API. They note what they do in CHAOS_DEEDS.

Each writes its line first of all, so that a call which is killed is on record too.
"""

import os
import time
from pathlib import Path

from lockgroove import App, Call, Event

_TASK_LAPS = 3
_REVIEW_SECONDS, _RESEARCH_SECONDS = 0.3, 0.05  # so that a kill lands in one now and then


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
    _note("calls", event.grant)
    time.sleep(_REVIEW_SECONDS)
    call.emit("plan.approved", event.data)


def research(event: Event, call: Call) -> None:
    """It forks for ever, so only a budget ends it."""
    branch = event.data["branch"]
    tokens = 40 + (event.data["plot"] + 7 * len(branch)) % 61
    _note("spending", event.root, event.data["account"], tokens, time.time_ns() // 1_000_000)
    time.sleep(_RESEARCH_SECONDS)
    call.spend(tokens=tokens)
    for side in "lr":
        call.emit("question", event.data | {"branch": branch + side})


def _note(file: str, *facts: object) -> None:
    with Path(os.environ["CHAOS_DEEDS"], file).open("a") as notes:
        notes.write(" ".join(map(str, facts)) + "\n")


if __name__ == "__main__":
    app = App()
    app.handler("assistant", concurrency=8)(assist)
    app.handler("review")(review)
    if "researcher" in app.topology.wirings:
        app.handler("researcher", concurrency=32)(research)
    app.run()
