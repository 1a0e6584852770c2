"""Two systems copy a contact to each other, and each stamps its own time on the copy.

Left alone they would go on for ever. The topology ignores `updated_at`, so the first echo is cut.
"""

from datetime import UTC, datetime

from examples import TOPOLOGY
from lockgroove import App, Call, Event

app = App(TOPOLOGY)


def saved(record: dict[str, str]) -> dict[str, str]:
    return record | {"updated_at": datetime.now(UTC).isoformat()}


@app.handler("to-billing")
def to_billing(event: Event, call: Call) -> None:
    call.emit("customer.updated", saved(event.data))


@app.handler("to-crm")
def to_crm(event: Event, call: Call) -> None:
    call.emit("contact.updated", saved(event.data))


if __name__ == "__main__":
    app.run()
