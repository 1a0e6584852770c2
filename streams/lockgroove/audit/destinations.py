"""Checks the `deliver_to` topics against the receipts: each event there once, and unchanged."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Message
from xxhash import xxh3_128_digest

from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Verdict
from lockgroove.core.policy.documents import compile_policy
from lockgroove.engine.deliver import STALLED_AFTER
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import offset_of, partition_of, raw_headers_of, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.kafka.topics import visible_settings
from lockgroove.wire.avro import FormatError
from lockgroove.wire.own_records import EncodedVerdict, read_own_record, unchanged
from lockgroove.wire.records import Headers, Partition
from lockgroove.wire.routing import read_verdict

MATCHED, PENDING, GONE = "matched", "pending", "gone"


class Finding(NamedTuple):
    kind: str
    """One of the three above, or a kind of mismatch."""
    event: str
    detail: str = ""


class DestinationCheck:
    def __init__(self, controls: Controls, is_wanted: Callable[[Verdict], bool]) -> None:
        self._cluster, self._names = controls.cluster, controls.names
        self._deployment, self._is_wanted = controls.latest.deployment, is_wanted
        self._wirings: dict[str, set[str]] = {}
        for change in controls.policies:
            for topic, names in compile_policy(change.document).topology.destinations().items():
                self._wirings.setdefault(topic, set()).update(names)

    def run(self, folder: Path) -> Iterator[Finding]:
        if not self._wirings:
            return
        cluster, recent = self._cluster, wall_clock() - STALLED_AFTER
        # A record that is committed has its receipt, so these ends are taken first.
        ends = cluster.stable_offsets(cluster.partitions(*self._wirings))
        starts = cluster.start_offsets(ends)
        receipts = cluster.start_offsets(cluster.partitions(self._names.receipts))
        with (
            closing(sqlite3.connect(folder / "destinations.sqlite")) as db,
            Reader(cluster, self._names.readers) as reader,
        ):
            db.executescript("PRAGMA journal_mode=OFF; CREATE TABLE copies (event, digest, place)")
            copies = filter(None, map(self._copy, reader.read(starts, ends)))
            db.executemany("INSERT INTO copies VALUES (?, ?, ?)", copies)
            db.execute("CREATE INDEX by_event ON copies (event)")
            forgetful = self._forgetful_wirings(starts)
            for verdict, digest in filter(None, map(self._expected, reader.read(receipts))):
                taken = "DELETE FROM copies WHERE event = ? RETURNING digest, place"
                if found := db.execute(taken, (verdict.event,)).fetchall():
                    yield _compared(verdict.event, digest, found)
                elif verdict.wiring in forgetful or verdict.time > recent:
                    yield Finding(GONE if verdict.wiring in forgetful else PENDING, verdict.event)
                else:
                    said = "it is not in its `deliver_to` topic, and may still be in the outbox"
                    yield Finding("missing", verdict.event, said)
            for event, place in db.execute("SELECT event, place FROM copies"):
                kind = GONE if any(receipts.values()) else "extra"
                yield Finding(kind, event, f"{place} was never delivered by a worker")

    def _copy(self, message: Message) -> tuple[str, bytes, str] | None:
        headers, (topic, partition) = raw_headers_of(message) or [], partition_of(message)
        with suppress(FormatError, ValueError):  # Other producers may write to the topic too.
            judged = read_own_record(None, None, headers)
            verdict = judged.verdict if judged else None
            is_ours = verdict and EventId.parse(verdict.event).deployment == self._deployment
            if verdict and is_ours and self._is_wanted(verdict):
                place = f"{topic}[{partition}]@{offset_of(message)}"
                return verdict.event, _digest(message.key(), message.value(), headers), place
        return None

    def _expected(self, receipt: Message) -> tuple[Verdict, bytes] | None:
        with suppress(FormatError):  # The replay itself reports it.
            judged = read_verdict(receipt.value(), raw_headers_of(receipt) or [])
            if self._is_wanted(judged.verdict):
                return judged.verdict, _digest(
                    judged.record.key, *unchanged(judged, EncodedVerdict.of(*judged[:2]))
                )
        return None

    def _forgetful_wirings(self, starts: dict[Partition, int]) -> set[str]:
        """Those with a topic that is compacted, or has lost its start, or is gone."""
        whole = {topic for topic, _ in starts} - {topic for (topic, _), at in starts.items() if at}
        settings = {} if self._cluster.is_mock else visible_settings(self._cluster, list(whole))[0]
        whole -= {one for one in settings if "compact" in settings[one].get("cleanup.policy", "")}
        return {name for topic in self._wirings.keys() - whole for name in self._wirings[topic]}


def _compared(event: str, digest: bytes, found: list[tuple[bytes, str]]) -> Finding:
    places = " and ".join(sorted(place for _, place in found))
    if len(found) > 1:
        return Finding("doubled", event, f"it was delivered more than once, at {places}")
    if found[0][0] != digest:
        return Finding("different", event, f"{places} is not the record that was judged")
    return Finding(MATCHED, event)


def _digest(key: bytes | None, value: bytes | None, headers: Headers) -> bytes:
    return xxh3_128_digest(repr((key, value is None, headers)).encode() + (value or b""))
