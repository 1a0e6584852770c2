"""What the verdict topics hold, as digests on disk, to be read back in the journal's order."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from lockgroove.audit.recording import Place, Stored, ruling_in
from lockgroove.core.model.journal import EventId
from lockgroove.wire.avro import FormatError
from lockgroove.wire.envelopes import decode_verdict
from lockgroove.wire.records import TOKEN_HEADER, Headers


class VerdictDigest(NamedTuple):
    """One record of a verdict topic."""

    offset: int
    root: int
    time: int
    digest: bytes
    topic: str
    partition: int
    place: int
    block: int

    @property
    def at(self) -> Place:
        return Place(self.topic, self.partition, self.place, self.block)


def our_headers(headers: Headers) -> Headers:
    return [one for one in headers if one[0].startswith("ce_lineage") and one[0] != TOKEN_HEADER]


def digest(topic: str, key: bytes | None, headers: Headers, value: bytes) -> bytes:
    """`value` has "" for its token."""
    return xxh3_128_digest(repr((topic, key, our_headers(headers))).encode() + value)


class Recorded:
    def __init__(self, folder: Path, deployment: str, partitions: int) -> None:
        self._db = sqlite3.connect(folder / "recorded.sqlite")
        self._db.executescript(
            "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA temp_store=FILE;"
            f"CREATE TABLE copies (home, {', '.join(VerdictDigest._fields)});"
        )
        self._deployment, self._partitions = deployment, partitions
        self.strays: list[Stored] = []
        """Records that name no event of this deployment."""

    def close(self) -> None:
        self._db.close()

    def load(self, records: Iterable[Stored]) -> None:
        marks = ", ".join("?" * (len(VerdictDigest._fields) + 1))
        self._db.executemany(f"INSERT INTO copies VALUES ({marks})", self._rows(records))
        self._db.execute("CREATE INDEX in_order ON copies (home, offset)")

    def of(self, home: int) -> Iterator[list[VerdictDigest]]:
        """The copies of each event's verdict, in order of the events."""
        query = (
            f"SELECT {', '.join(VerdictDigest._fields)} FROM copies WHERE home = ? ORDER BY offset"
        )
        copies = map(VerdictDigest._make, self._db.execute(query, (home,)))
        return (list(alike) for _, alike in groupby(copies, lambda copy: copy.offset))

    def last(self, home: int, before: int) -> int:
        query = "SELECT coalesce(max(offset), -1) FROM copies WHERE home = ? AND offset < ?"
        return int(self._db.execute(query, (home, before)).fetchone()[0])

    def _rows(self, records: Iterable[Stored]) -> Iterator[tuple[Any, ...]]:
        for record in records:
            headers = dict(record.headers)
            try:
                event, root = _named(record, headers)
            except (FormatError, ValueError):
                event = None
            if (
                event is None
                or event.deployment != self._deployment
                or event.partition >= self._partitions
            ):
                self.strays.append(record._replace(value=b""))
                continue
            value, token = record.value, headers.get(TOKEN_HEADER)
            if (
                token and 64 <= len(token) < 128
            ):  # Avro puts two bytes of length before such a text.
                value = value.replace(bytes((len(token) * 2 % 128 + 128, 1)) + token, b"\x00", 1)
            summary = digest(ruling_in(record.place.topic), record.key, record.headers, value)
            yield event.partition, event.offset, root, record.time, summary, *record.place


def _named(record: Stored, headers: dict[str, bytes | None]) -> tuple[EventId, int]:
    event, root = ((headers.get(f"ce_lineage{name}") or b"").decode() for name in ("event", "root"))
    if not (event and root):
        verdict = decode_verdict(record.value).verdict
        event, root = verdict.event, verdict.root
    deployment, partition, offset = event.split("-")
    # SQLite's integers have 18 digits.
    return EventId(deployment, int(partition[:18]), int(offset[:18])), int(
        root.rpartition("-")[2][:18]
    )
