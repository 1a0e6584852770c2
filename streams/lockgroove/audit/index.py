"""A local SQLite index of verdicts, which reads each of them once. It is a cache.

It holds no payload, and producers' ids and subjects only as hashes under a key of its own.
"""

import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from lockgroove.audit.recording import (
    VERDICT_TOPICS,
    Extent,
    Place,
    Progress,
    ProgressMeter,
    Recording,
    Stored,
)
from lockgroove.core.model.durations import DAY
from lockgroove.core.model.enums import RULING_FOR, Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.verdict import Halt, Spent
from lockgroove.wire.avro import FormatError
from lockgroove.wire.envelopes import (
    CLAIMED_HEADER,
    HALT_RECORDS,
    LINKS_HEADER,
    VERDICTS,
    decode_notice,
)

ATTEMPT = "attempt"
"""Stands for the verdict of a recovery attempt, which has none."""

_VERSION = 3
_SCHEMA = """
PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-65536;
CREATE TABLE IF NOT EXISTS events (
    home, offset, root, cause, depth, time, wiring, owner, type, verdict, reason, via, repeats,
    tokens, cost, total_tokens, total_cost, topic, partition, place, block, links, claimed,
    id, subject,
    UNIQUE (home, offset)
);
CREATE INDEX IF NOT EXISTS by_root ON events (home, root);
CREATE INDEX IF NOT EXISTS by_id ON events (id) WHERE id IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_subject ON events (subject) WHERE subject IS NOT NULL;
CREATE INDEX IF NOT EXISTS refusals ON events (time) WHERE reason IS NOT NULL;
CREATE TABLE IF NOT EXISTS halts (root, place UNIQUE, time, value);
CREATE INDEX IF NOT EXISTS halts_by_root ON halts (root);
CREATE TABLE IF NOT EXISTS positions (topic, partition, next, PRIMARY KEY (topic, partition));
CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, value);
"""
_NOTHING_SPENT = dict.fromkeys(Spent.__struct_fields__, "0")


class Row(NamedTuple):
    """An event. `offset`, `root`, `cause` and `repeats` are offsets in journal partition `home`."""

    home: int
    offset: int
    root: int
    cause: int | None
    depth: int
    time: int
    wiring: str
    owner: str
    type: str
    verdict: str
    reason: str | None
    via: str | None
    repeats: int | None
    tokens: str
    cost: str
    total_tokens: str
    total_cost: str
    topic: str
    partition: int
    place: int
    block: int
    links: str = ""
    """The ids of its other causes, separated by commas."""
    claimed: bool = False

    @property
    def at(self) -> Place:
        return Place(self.topic, self.partition, self.place, self.block)


class Tally(NamedTuple):
    """A lineage's totals at its latest verdict, and its records in `budget-exhausted`."""

    tokens: str
    cost: str
    refused: int


def default_path(recording: Recording) -> Path:
    cache = os.environ.get("LOCKGROOVE_CACHE") or platformdirs.user_cache_dir("lockgroove")
    folder = os.environ.get("LOCKGROOVE_INDEX") or Path(cache) / "index"
    return Path(folder) / f"{recording.id}.v{_VERSION}.sqlite"


class Index:
    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            try:
                self._open(path)
            except sqlite3.DatabaseError as error:
                if isinstance(error, sqlite3.OperationalError):
                    raise
                path.unlink()  # It is damaged, and only a cache.
                self._open(path)
        except (OSError, sqlite3.Error) as error:
            raise LockgrooveError(
                f"cannot keep an index at {path}: {error}; set LOCKGROOVE_INDEX to another folder"
            ) from None

    def close(self) -> None:
        self._db.close()

    def catch_up(self, recording: Recording, progress: Progress | None = None) -> None:
        topics = (*VERDICT_TOPICS, "recovery", "halts")
        unread = {topic: self._unread(recording, topic) for topic in topics}
        meter = ProgressMeter(unread.values(), progress)
        for topic, extent in unread.items():
            if not extent.size:
                continue
            records = meter.over(recording.read(topic, extent))
            while True:
                rows, reached = list[tuple[Any, ...]](), {}
                for record in islice(records, 20_000):
                    rows += self._rows(record)
                    reached[record.place.partition] = record.place.offset + 1
                self._store(topic, rows, reached or extent.ends)
                if not reached:
                    break

    def forget(self, before: int) -> None:
        """Drop what the topics have long deleted. It takes a scan, so it is done once a day."""
        if before - (self._fact("forgot", before) or 0) > DAY:
            with self._db:
                for table in ("events", "halts"):
                    self._db.execute(f"DELETE FROM {table} WHERE time < ?", (before,))
                self._db.execute("UPDATE facts SET value = ? WHERE name = 'forgot'", (before,))

    def get(self, home: int, offset: int) -> Row | None:
        return next(iter(self._select("home = ? AND offset = ?", home, offset)), None)

    def path(self, row: Row) -> list[Row]:
        """From the root, or from the oldest ancestor that is on record."""
        path = [row]
        while (cause := path[-1].cause) is not None and cause < path[-1].offset:
            if (parent := self.get(row.home, cause)) is None:
                break
            path.append(parent)
        return path[::-1]

    def lineage(self, home: int, root: int) -> list[Row]:
        return sorted(self._select("home = ? AND root = ?", home, root), key=lambda row: row.offset)

    def tally(self, home: int, root: int) -> Tally:
        """The totals are from before any attempt, as what follows one counts on its grant."""
        rows = "FROM events INDEXED BY by_root WHERE home = ?1 AND root = ?2"
        query = f"SELECT sum(verdict = ?3), min(offset) FILTER (WHERE verdict = ?4) {rows}"
        asked = home, root, str(Ruling.EXHAUSTED), ATTEMPT
        refused, attempt = self._db.execute(query, asked).fetchone()
        query = f"""SELECT total_tokens, total_cost, max(offset) {rows}
            AND (?3 IS NULL OR offset < ?3) AND (total_tokens != '0' OR total_cost != '0')"""
        tokens, cost, _ = self._db.execute(query, (home, root, attempt)).fetchone()
        return Tally(tokens or "0", cost or "0", refused)

    def halts(self, root: str) -> list[Halt]:
        found = self._db.execute("SELECT value FROM halts WHERE root = ? ORDER BY place", (root,))
        return [HALT_RECORDS.decode(value) for (value,) in found]

    def named(self, column: str, text: str, limit: int) -> list[Row]:
        """The latest events with this `id` or `subject`."""
        order = "ORDER BY time DESC, offset DESC LIMIT ?"
        return self._select(
            f"{column} = ? {order}", self._hash(text.encode(errors="replace")), limit
        )

    def refusals(self, limit: int, name: str | None = None, **equal: str | None) -> list[Row]:
        """The latest events that were refused, or would have been. `name` is an id or a subject."""
        filters = {f" AND {column} = ?": [value] for column, value in equal.items() if value}
        if name:
            hashed: Any = self._hash(name.encode(errors="replace"))
            filters[" AND (id = ? OR subject = ? OR instr(type, ?))"] = [hashed, hashed, name]
        condition = f"reason IS NOT NULL{''.join(filters)} ORDER BY time DESC LIMIT ?"
        return self._select(condition, *(one for some in filters.values() for one in some), limit)

    def samples(self, verdict: str | None, reason: str | None, each: int) -> list[Row]:
        """The first refusal of each of the latest lineages, `each` for a wiring and a type.

        An event that would have had that verdict counts too, as in observe mode.
        """
        reasons = [reason, *(one for one, ruling in RULING_FOR.items() if ruling == verdict)]
        return self._select(
            f"""rowid IN (SELECT first FROM (
                SELECT first, row_number() OVER (PARTITION BY wiring, type ORDER BY time DESC) AS n
                FROM (SELECT rowid AS first, min(offset), wiring, type, time FROM events
                      WHERE reason IS NOT NULL AND reason IN ({", ".join("?" * len(reasons))})
                      GROUP BY home, root)
            ) WHERE n <= ?)""",
            *reasons,
            each,
        )

    def recent_edges(self, events: int) -> list[tuple[str, str, str, int]]:
        """The wiring and type of a cause, the wiring of its effect, and how often, of late."""
        query = """
            SELECT cause.wiring, cause.type, effect.wiring, count(*)
            FROM events effect
            JOIN events cause ON cause.home = effect.home AND cause.offset = effect.cause
            WHERE effect.rowid > (SELECT max(rowid) FROM events) - ? AND effect.verdict != ?
            GROUP BY 1, 2, 3"""
        return self._db.execute(query, (events, ATTEMPT)).fetchall()

    def _open(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=120, check_same_thread=False)
        self._db.executescript(_SCHEMA)
        self._key = self._fact("key", secrets.token_bytes(32))

    def _fact(self, name: str, initial: Any) -> Any:
        query = "SELECT value FROM facts WHERE name = ?"
        if self._db.execute(query, (name,)).fetchone() is None:
            with self._db:
                self._db.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, initial))
        return self._db.execute(query, (name,)).fetchone()[0]

    def _select(self, condition: str, *values: object) -> list[Row]:
        query = f"SELECT {', '.join(Row._fields)} FROM events WHERE {condition}"
        return list(map(Row._make, self._db.execute(query, values)))

    def _unread(self, recording: Recording, topic: str) -> Extent:
        extent = recording.extent(topic)
        query = "SELECT partition, next FROM positions WHERE topic = ?"
        reached = dict(self._db.execute(query, (topic,)))
        starts = {at: max(start, reached.get(at, 0)) for at, start in extent.starts.items()}
        return Extent(starts, extent.ends)

    def _store(self, topic: str, rows: list[tuple[Any, ...]], reached: dict[int, int]) -> None:
        with self._db:
            if rows:
                table, marks = (
                    "halts" if topic == "halts" else "events",
                    ",".join("?" * len(rows[0])),
                )
                self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            self._db.executemany(
                "INSERT INTO positions VALUES (?, ?, ?) "
                "ON CONFLICT (topic, partition) DO UPDATE SET next = max(next, excluded.next)",
                [(topic, *position) for position in reached.items()],
            )

    def _hash(self, text: bytes | None) -> int | None:
        digest = blake2b(text, key=self._key, digest_size=8).digest() if text else None
        return int.from_bytes(digest, signed=True) if digest else None

    def _rows(self, record: Stored) -> Iterator[tuple[Any, ...]]:
        with suppress(FormatError, ValueError):  # `replay` reports a record that is not ours.
            if record.place.topic == "recovery":
                yield from self._attempt_rows(record)
                return
            if record.place.topic == "halts":
                halt = HALT_RECORDS.decode(record.value)
                yield halt.root, record.place.offset, halt.time, record.value
                return
            said, _ = VERDICTS.read(record.value, split=True)
            _, partition, offset = said["event"].split("-")
            headers = dict(record.headers)
            yield (
                int(partition),
                int(offset),
                _offset(said["root"]),
                _offset(said["cause"]),
                *(said[name] for name in ("depth", "time", "wiring", "owner")),
                (headers.get("ce_type") or b"").decode(),
                *(said[name] for name in ("verdict", "reason", "via")),
                _offset(said["repeats_event"]),
                *(said["spent"] or _NOTHING_SPENT).values(),
                *record.place,
                (headers.get(LINKS_HEADER) or b"").decode(),
                CLAIMED_HEADER in headers,
                self._hash(headers.get("ce_id")),
                self._hash(headers.get("ce_subject")),
            )

    def _attempt_rows(self, stored: Stored) -> Iterator[tuple[Any, ...]]:
        notice, _, record = decode_notice(stored.value)
        if notice.approval and notice.attempt and record:
            partition, offset = map(int, notice.attempt.split("-")[1:])
            # It is drawn under the refusal that it corrects, and its owner is the approver.
            where = partition, offset, _offset(notice.root), _offset(notice.event), notice.depth
            who = notice.approval.wiring, notice.approval.approver, record.type
            outcome = ATTEMPT, None, None, None, *_NOTHING_SPENT.values()
            yield *where, notice.time, *who, *outcome, *stored.place, "", False, None, None


def _offset(event: str | None) -> int | None:
    return int(event.rpartition("-")[2]) if event else None
