"""A planner and a reviewer who cannot agree within three rounds. See docs/recovery.md.

Recovery needs nothing special here: the reviewer is called once more, with the corrected plan.
"""

from examples import TOPOLOGY
from lockgroove import App, Call, Event

COST_LIMIT = 500

app = App(TOPOLOGY)


@app.handler("planner")
def draft(event: Event, call: Call) -> None:
    call.emit(
        "plan.drafted", {"version": event.data["version"] + 1, "cost": event.data["cost"] - 50}
    )


@app.handler("plan-review")
def review(event: Event, call: Call) -> None:
    call.emit("plan.approved" if event.data["cost"] <= COST_LIMIT else "plan.rejected", event.data)


@app.handler("builder")
def build(event: Event, call: Call) -> None:
    call.emit("work.started", event.data)


if __name__ == "__main__":
    app.run()
