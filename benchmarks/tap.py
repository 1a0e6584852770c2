"""Reads committed verdicts as they come, and holds each against the event that was sent."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import psutil
from confluent_kafka import Message

from benchmarks.mix import Event
from benchmarks.processes import require_running
from lockgroove.core.model.enums import Reason, Ruling
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import TOKEN_HEADER

_STALL = 120.0
_STAND_IN_TOKEN = b"t" * 68  # A copy earns no token, and its children must weigh the same.


class Arrival(NamedTuple):
    event: Event
    message: Message
    token: bytes | None
    latency: float
    """Seconds from when the event was due to be sent."""


class Tap:
    def __init__(
        self, cluster: Cluster, names: Names, destinations: Iterable[str] = (), *, copies: bool
    ) -> None:
        """With `copies`, nothing judges: every event must come out as delivered."""
        self._cluster, self._names, self._copies = cluster, names, copies
        self._rulings = {names.of(ruling): ruling for ruling in Ruling}
        self._rulings |= dict.fromkeys(destinations, Ruling.DELIVERED)
        self._reader = Reader(cluster, names.readers)
        self._sent: dict[bytes, tuple[Event, float]] = {}
        self._unchecked: list[tuple[float, list[Message]]] = []
        self.outstanding = 0
        self.checked: Counter[Ruling] = Counter()

    def close(self) -> None:
        self._reader.close()

    def skip_to_end(self) -> None:
        if not self._reader.positions:
            self._reader.add(self._cluster.end_offsets(self._cluster.partitions(*self._rulings)))

    def expect(self, events: Iterable[Event], due: float) -> None:
        for event in events:
            self._sent[event.id] = event, due
            self.outstanding += 1

    def poll(self, timeout: float) -> bool:
        # Looking inside waits for `check`, so that it takes no CPU while the clock runs.
        if messages := self._reader.poll(timeout, 10_000):
            self._unchecked.append((time.perf_counter(), messages))
            self.outstanding -= len(messages)
        return bool(messages)

    def wait(self, processes: Sequence[psutil.Process]) -> None:
        deadline = time.monotonic() + _STALL
        while self.outstanding > 0:
            if self.poll(0.5):
                deadline = time.monotonic() + _STALL
                continue
            require_running(processes)
            if time.monotonic() > deadline:
                sys.exit(f"{self.outstanding:,} events have had no verdict for {_STALL:.0f} s")

    def check(self) -> list[Arrival]:
        """What has come since the last check. A wrong or a second verdict ends the run."""
        unchecked, self._unchecked = self._unchecked, []
        return [self._check(one, seen) for seen, messages in unchecked for one in messages]

    def check_nothing_more(self) -> None:
        ends = self._cluster.end_offsets(self._reader.positions)
        if extra := sum(1 for _ in self._reader.catch_up(ends)):
            sys.exit(f"{extra:,} verdicts came after every event had had its own")

    def _check(self, message: Message, seen: float) -> Arrival:
        headers = dict(message.headers())
        if headers["ce_id"] not in self._sent:
            sys.exit(f"event {headers['ce_id'].decode()} has a verdict too many")
        event, due = self._sent.pop(headers["ce_id"])
        found = self._rulings[message.topic()], headers.get("ce_lineagereason", b"").decode()
        cut = event.loops and not self._copies
        wanted = (Ruling.SUPPRESSED, Reason.LOOP) if cut else (Ruling.DELIVERED, "")
        if found != wanted:
            sys.exit(f"{event} was {' '.join(found)}, and should be {' '.join(wanted)}")
        self.checked[found[0]] += 1
        token = _STAND_IN_TOKEN if self._copies else headers.get(TOKEN_HEADER)
        return Arrival(event, message, None if event.loops else token, seen - due)


def tokens_of(arrivals: Iterable[Arrival]) -> dict[int, bytes]:
    """In order of lineage, as verdicts come bunched by partition and traffic does not."""
    return dict(sorted((one.event.lineage, one.token) for one in arrivals if one.token))
