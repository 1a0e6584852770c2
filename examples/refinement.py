"""A handler that feeds on its own output for 200 rounds. Each round is new, so none is cut."""

from examples import TOPOLOGY
from lockgroove import App, Call, Event

ROUNDS = 200

app = App(TOPOLOGY)


@app.handler("refiner")
def refine(event: Event, call: Call) -> None:
    """Add one more term of Leibniz's series for pi."""
    terms, estimate = event.data["terms"], event.data["pi"]
    if terms < ROUNDS:
        term = 4 * (-1) ** terms / (2 * terms + 1)
        call.emit("estimate.made", {"terms": terms + 1, "pi": estimate + term})


if __name__ == "__main__":
    app.run()
