"""Brings in what an adopted topic held before its wiring was added, once, after a dry run.

The records are copied to a topic that speaks as the wiring. Three marks of the positions topic,
written in the same transactions, make sure that no record is copied twice:

    covered    every record from here on has been stamped or copied
    rehearsed  where the last dry run started
    from, next a copy that is under way, up to `covered`
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from confluent_kafka import Message, Producer
from msgspec import Struct

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.versions import OLDEST
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import offset_of, partition_of, produce, raw_headers_of, wall_clock
from lockgroove.kafka.policies import position_output, read_positions
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.registry import Registry
from lockgroove.simulation.deployment import Deployment
from lockgroove.text.display import suggestion
from lockgroove.wire.envelopes import Position
from lockgroove.wire.origins import Origin, with_origin
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import Headers, Output, Partition

_PER_TRANSACTION = 1000
_JUDGED_IN_A_DRY_RUN = 50_000


class Backfilled(Struct):
    topic: str
    dry_run: bool
    records: int
    verdicts: dict[str, int]
    """In a dry run, what the first records would get if they were all that there was."""


class Backfill:
    def __init__(self, controls: Controls, wiring: str, since: int) -> None:
        self._cluster, self._names = controls.cluster, controls.names
        self._topology = topology = controls.policy.topology
        self._version = controls.policy.version
        if wiring not in topology.wirings:
            raise LockgrooveError(
                f"the policy has no wiring {wiring}; {suggestion(wiring, topology.wirings)}"
            )
        if topology.wirings[wiring].topic is None:
            raise LockgrooveError(
                f"{wiring} has no `topic` setting, so its raw topic was read from the start and "
                "there is nothing to backfill"
            )
        self._topic = topology.raw_topic(wiring)
        # A shared topic is brought in whole, whichever of its wirings is named.
        self._wiring = wiring = next(
            n for n, one in topology.wirings.items() if one.topic == self._topic
        )
        # This fences any other backfill of the topic, before the marks are read.
        self._producer: Producer = self._cluster.producer(topology.backfill_topic(wiring))
        self._covered = self._marks("covered")
        starts = self._cluster.offsets_since(list(self._covered), since)
        self._starts = {at: min(start, self._covered[at]) for at, start in starts.items()}

    def rehearse(self) -> Backfilled:
        deployment = Deployment(
            self._topology, wall_clock(), self._version, lambda url: Registry(url).decoder
        )
        records, copied = 0, self._copied()
        for message in self._read(self._starts, self._covered):
            if offset_of(message) in copied.get(partition_of(message), ()):
                continue
            records += 1
            if records <= _JUDGED_IN_A_DRY_RUN:
                event = Outgoing(message.key(), message.value(), raw_headers_of(message) or [])
                deployment.post_to(self._topic, [event])
        deployment.finish_waits()
        verdicts = Counter(
            " ".join(filter(None, (verdict.verdict, verdict.reason)))
            for verdict, _, _ in deployment.verdicts
        )
        self._commit([], [(at, start, "rehearsed") for at, start in self._starts.items()])
        return Backfilled(self._topic, True, records, dict(verdicts))

    def run(self) -> Backfilled:
        rehearsed = self._marks("rehearsed")
        if any(at not in rehearsed or start < rehearsed[at] for at, start in self._starts.items()):
            raise LockgrooveError(
                "a backfill needs a dry run that covers its range first; add --dry-run"
            )
        records = 0
        for at, copied in self._copied().items():  # What a crash cut short.
            records += self._copy(at, copied.start, copied.stop)
        for at, start in self._starts.items():
            records += self._copy(at, start, start) if start < self._covered[at] else 0
        return Backfilled(self._topic, False, records, {})

    def _copied(self) -> dict[Partition, range]:
        nexts = self._marks("next")
        return {
            at: range(start, nexts[at])
            for at, start in self._marks("from").items()
            if start < self._covered[at]
        }

    def _copy(self, at: Partition, first: int, start: int) -> int:
        topic, total = self._topology.backfill_topic(self._wiring), 0
        messages = self._read({at: start}, self._covered)
        while chunk := list(islice(messages, _PER_TRANSACTION)):
            copies = [Output(topic, one.value(), one.key(), 0, self._headers(one)) for one in chunk]
            self._commit(copies, [(at, first, "from"), (at, offset_of(chunk[-1]) + 1, "next")])
            total += len(chunk)
        self._commit([], [(at, first, "covered")])
        self._covered[at] = first
        return total

    def _headers(self, message: Message) -> Headers | None:
        headers, topology = raw_headers_of(message), self._topology
        is_wanted = topology.needs_outbox or topology.delivered_format == "passthrough"
        if not is_wanted or self._version is OLDEST:  # The first release would pass the header on.
            return headers
        return with_origin(Origin(partition_of(message)[1], message.timestamp()[1]), headers)

    def _read(self, starts: dict[Partition, int], ends: dict[Partition, int]) -> Iterator[Message]:
        with Reader(self._cluster, self._names.readers) as reader:
            yield from reader.read(starts, {at: ends[at] for at in starts})

    def _marks(self, mark: str) -> dict[Partition, int]:
        found = read_positions(self._cluster, self._names, mark)
        return {at: offset for at, offset in found.items() if at[0] == self._topic}

    def _commit(self, outputs: list[Output], marks: list[tuple[Partition, int, str]]) -> None:
        self._producer.begin_transaction()
        for output in outputs:
            produce(self._producer, output)
        for at, offset, mark in marks:
            produce(
                self._producer, position_output(self._names.positions, Position(*at, offset, mark))
            )
        self._producer.commit_transaction(2 * TIMEOUT)
