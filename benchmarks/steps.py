"""Where the core's time goes: each of its steps alone, in memory, on the benchmarks' mix."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count, starmap
from typing import Any

from benchmarks import mix
from benchmarks.load import TOPOLOGY
from lockgroove.core.judge import judge
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.names import Names
from lockgroove.process.gc_tuning import tune_garbage_collector
from lockgroove.simulation.deployment import Deployment
from lockgroove.topology import parse_topology
from lockgroove.wire.entries import encode_entry, split_entry
from lockgroove.wire.envelopes import producer_headers
from lockgroove.wire.records import RawRecord
from lockgroove.wire.routing import Router

LINEAGES, LAPS = 2000, 6


class Steps:
    def __init__(self) -> None:
        topology = parse_topology(TOPOLOGY.format(name="bench", settings="partitions = 1"))
        self._deployment, self._wirings = Deployment(topology), topology.inputs()
        self._router = Router(Names("bench"), {f"bench.{ruling}": 1 for ruling in Ruling})
        self._offsets = count(1)
        self.seconds: Counter[str] = Counter()

    def lap(self, events: list[mix.Event]) -> dict[int, bytes]:
        """Returns the token of each lineage's delivered event."""
        deployment, timed = self._deployment, self._timed
        state, sign = deployment.states[0], deployment.keyring.sign
        sent = [event.output("bench") for event in events]
        raws = [
            (
                RawRecord(one.topic, 0, 0, 0, one.key, one.value, one.headers),
                self._wirings[one.topic],
            )
            for one in sent
        ]
        stamped = timed("read, fingerprint and stamp", deployment.stamper.stamp, raws)
        journal = timed(
            "write the journal's Avro",
            lambda _, stamp, record, __: (encode_entry(stamp, record), producer_headers(record)),
            stamped,
        )
        read = timed("read it back", lambda value, headers: (*split_entry(value), headers), journal)
        outcomes = timed("judge", lambda entry, *_: judge(entry, next(self._offsets), state), read)

        def route(outcome: Any, entry: Any) -> str | None:
            token = outcome.ticket and sign(outcome.ticket)
            self._router.route(outcome, token, state, b"key", entry[2], entry[1])
            return token

        tokens = timed("sign, and write the verdict", route, zip(outcomes, read, strict=True))
        return {
            one.lineage: token.encode() for one, token in zip(events, tokens, strict=True) if token
        }

    def _timed(self, name: str, step: Callable[..., Any], inputs: Iterable[Any]) -> list[Any]:
        started = time.process_time()
        outputs = list(starmap(step, inputs))
        self.seconds[name] += time.process_time() - started
        return outputs


def main() -> None:
    tune_garbage_collector()
    steps, events, total = Steps(), mix.roots(range(LINEAGES)), 0
    for lap in range(1, LAPS + 1):
        total += len(events)
        events = mix.children(steps.lap(events), lap)
    print("The core's steps, in µs of CPU for each event")
    for name, seconds in (*steps.seconds.items(), ("in all", steps.seconds.total())):
        print(f"  {seconds / total * 1e6:6.1f}  {name}")


if __name__ == "__main__":
    main()
