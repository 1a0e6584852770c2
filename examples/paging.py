"""A janitor that spends its lineage's whole budget, and can still page a person."""

from examples import TOPOLOGY
from lockgroove import App, Call, Event

TOKENS_PER_TRY = 6000

app = App(TOPOLOGY)


@app.handler("janitor")
def clean_up(event: Event, call: Call) -> None:
    call.spend(tokens=TOKENS_PER_TRY)
    if call.budget.tokens == 0:
        call.emit("page.raised", {"why": "the disk keeps filling, and the budget is spent"})
    else:
        call.emit("disk.filling", {"percent": event.data["percent"] + 1})


if __name__ == "__main__":
    app.run()
