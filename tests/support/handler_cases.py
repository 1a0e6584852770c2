"""One table of handler cases, each with its own wiring, for `Driver` and for real Kafka alike.

An event's data tells the handler what to do. Each call is written down as "name/try".
"""

import os
import random
from pathlib import Path
from typing import NamedTuple

from lockgroove import App
from tests.support.memory import topology_text


class HandlerCase(NamedTuple):
    steps: list
    """A dict is sent, a number waits for that many calls, and a word moves the kill switch."""
    calls: str
    outcomes: str = ""
    """Of what the handler's wiring sends, in order."""
    wiring: str = ""
    options: dict = {}  # noqa: RUF012 (never changed)


def send(name, key="k", **orders):
    return {"name": name, "key": key, **orders}


SLOW_RETRY = {"backoff": "3s"}
CASES = {
    "order": HandlerCase([send(1), send(2, "j"), send(3)], "1/1 2/1 3/1"),
    "a-retry-keeps-its-key": HandlerCase(
        [send(1, fails=1), send(2)], "1/1 1/2 2/1", options={"concurrency": 4}
    ),
    "a-retry-keeps-its-place": HandlerCase([send(1, fails=1), send(2, "j")], "1/1 1/2 2/1"),
    "another-key-overtakes-a-retry": HandlerCase(
        [send(1, fails=1), 1, send(2, "j")], "1/1 2/1 1/2", options=SLOW_RETRY | {"concurrency": 2}
    ),
    "retries-run-out": HandlerCase(
        [send(1, fails=9, emits=1), send(2, emits=1)],
        "1/1 1/2 1/3 2/1",
        "handler-failed delivered",
        options={"retries": 2, "backoff": "50ms"},
    ),
    "max-attempts": HandlerCase(
        [send(1, fails=1), send(2), send(3)], "1/1 1/2 2/1", "max-attempts", "max_attempts = 2"
    ),
    "a-subject-is-waited-for": HandlerCase(
        [send(1, fails=1), 1, send(2, "j")],
        "1/1 1/2 2/1",
        wiring="max_attempts = 5",
        options=SLOW_RETRY | {"concurrency": 2},
    ),
    "cooldown": HandlerCase(
        [send(1), send(2), send(3, subject="other")], "1/1 3/1", "cooldown", 'cooldown = "1h"'
    ),
    "pacing": HandlerCase(
        [send(1, fans=4), 3, send(2)],
        "1/1 child0/1 child1/1 2/1 child2/1 child3/1",
        "delivered delivered paced paced",
    ),
    "size-limits": HandlerCase(
        [
            send(1, emits=1_040_000),
            send(2, emits=1_050_000),
            send(3, repeats=2_000_000),
            send(4, repeats=5_000_000),
        ],
        "1/1 2/1 3/1 4/1",
        "delivered handler-failed delivered handler-failed",
    ),
    "all-or-none": HandlerCase([send(1, emits=1, then_emits=2_000_000)], "1/1", "handler-failed"),
    "all-or-none-before-compression": HandlerCase(
        [send(1, emits=1, repeats=4_100_000)], "1/1", "handler-failed"
    ),
    "a-raised-limit": HandlerCase(
        [send(1, emits=1, then_emits=2_000_000), send(2, emits=1, then_emits=3_100_000)],
        "1/1 2/1",
        "delivered delivered handler-failed",
        "max_bytes = 3_000_000",
    ),
    "a-page-overtakes": HandlerCase(
        [send(1, fails=1), 1, send(2), send(3, page=True)], "1/1 3/1 1/2 2/1", options=SLOW_RETRY
    ),
    "a-pause": HandlerCase(["stop", send(1, emits=1), send(2), "resume"], "1/1 2/1", "delivered"),
    "a-pause-lets-a-retry-finish": HandlerCase(
        [send(1, fails=1, emits=1), send(2), 1, "stop", 2, "parked", "resume"],
        "1/1 1/2 2/1",
        "kill-switch",
        options={"backoff": "6s"},
    ),
}

TOPOLOGY = topology_text(
    "[budget]\nrate = { events = 3, per = '5s' }\n[types.'page.*']\nmust_deliver = true\n"
    + "".join(
        f'[wirings.{name}]\nkind = "handler"\nowner = "o"\n{case.wiring}\n'
        for name, case in CASES.items()
    ),
    partitions=1,
)


def add_handlers(app, folder):
    def handle(event, call):
        orders = event.data
        with (folder / event.type.removeprefix("page.")).open("a") as calls:
            print(f"{orders['name']}/{call.tries}", file=calls)
        if "emits" in orders:
            call.emit("done", random.Random(0).randbytes(orders["emits"]))
        if "then_emits" in orders:
            call.emit("done", random.Random(1).randbytes(orders["then_emits"]))
        if "repeats" in orders:
            call.emit("done", bytes(orders["repeats"]))
        for number in range(orders.get("fans", 0)):
            call.emit(event.type, {"name": f"child{number}"})
        if call.tries <= orders.get("fails", 0):
            raise ConnectionError

    for name, case in CASES.items():
        (folder / name).touch()
        consumes = [name, f"page.{name}"] if "page" in name else [name]
        app.handler(name, consumes=consumes, **case.options)(handle)
    return app


if __name__ == "__main__":
    add_handlers(App(), Path(os.environ["CALLS"])).run()
