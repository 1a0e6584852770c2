"""How the cost of stamping and judging grows with ten times the size. In memory, with no broker."""

import time
from collections.abc import Callable

from benchmarks import report
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from lockgroove.wire.outgoing import binary_event, encode_data

TOPOLOGY = """
name = "growth"
budget = { depth = 1000000, events = 10000000 }
wirings.any = { kind = "source", owner = "bench" }
types."*".ignore = ["$..updated_at"]
"""

Send = Callable[[object, str | None], str | None]


def chain(send: Send, size: int) -> None:
    token = None
    for number in range(size):
        token = send(number, token)


def siblings(send: Send, size: int) -> None:
    root = send("root", None)
    for _ in range(size):
        send("same", root)


def comb(send: Send, size: int) -> None:
    token = None
    for number in range(size):
        token = send(number, token)
        send("same", token)


def payloads(send: Send, size: int) -> None:
    for number in range(20):
        send([{"n": number, "text": "x" * 60, "updated_at": 1.5}] * (size // 100), None)


def microseconds_each(shape: Callable[[Send, int], None], size: int) -> float:
    deployment = Deployment(parse_topology(TOPOLOGY))

    def send(data: object, token: str | None) -> str | None:
        event = binary_event({"type": "t", "lineagetoken": token}, *encode_data(data))
        return deployment.send("any", event).token

    started = time.process_time()
    shape(send, size)
    return (time.process_time() - started) / size * 1e6


def main() -> None:
    print("The cost of an event at ten times the size, as a ratio (1.0 is linear)")
    for name, shape, size in [
        ("a chain 1,000 deep", chain, 1000),
        ("10,000 equal siblings", siblings, 10_000),
        ("an equal leaf at each of 1,000 depths", comb, 1000),
        ("payloads of 100 KB, for each byte", payloads, 100_000),
    ]:
        small, large = (
            min(microseconds_each(shape, n) for _ in range(2)) for n in (size, size * 10)
        )
        report.at_most(large / small, 2, name)


if __name__ == "__main__":
    main()
