"""A local SQLite index of verdicts, alarms and grants, which reads each once. It is a cache."""

import os
import secrets
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import msgpack

from lockgroove.audit.index_tables import ATTEMPT, INSERTS, SCHEMA, VERSION, inserts_for
from lockgroove.audit.recording import (
    VERDICT_TOPICS,
    Extent,
    Place,
    Progress,
    ProgressMeter,
    Recording,
)
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import DAY
from lockgroove.core.model.enums import RULING_FOR, Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Halt, Notice
from lockgroove.process.user_cache import user_cache
from lockgroove.wire.envelopes import ALARMS, HALT_RECORDS

__all__ = ["ATTEMPT", "Index", "Row", "Tally", "default_path"]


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
    account: str | None = None
    released_from: int | None = None
    batch: int | None = None
    """The same for all the elements of one split record."""
    element: int | None = None
    elements: int | None = None
    released_by: str | None = None
    """The grant, if it took one."""

    @property
    def at(self) -> Place:
        return Place(self.topic, self.partition, self.place, self.block)


class Tally(NamedTuple):
    """A lineage's totals at its latest verdict, and its records in `budget-exhausted`."""

    tokens: str
    cost: str
    refused: int


def default_path(recording: Recording) -> Path:
    folder = os.environ.get("LOCKGROOVE_INDEX") or user_cache() / "index"
    return Path(folder) / f"{recording.id}.v{VERSION}.sqlite"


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

    def catch_up(
        self, recording: Recording, progress: Progress | None = None, *, with_tries: bool = False
    ) -> None:
        """`with_tries` reads the whole journal too, for the calls that emitted nothing."""
        # Alarms come first, so that what an alarm names is in the index if the alarm is.
        topics = ["alarms", *VERDICT_TOPICS, "recovery", "halts"]
        topics += ["permits", "journal"] if with_tries else []
        unread = {topic: self._unread(recording, topic) for topic in topics}
        meter = ProgressMeter(unread.values(), progress)
        for topic, extent in unread.items():
            if not extent.size:
                continue
            records = meter.over(recording.read(topic, extent))
            while True:
                rows, reached = defaultdict[str, list[Any]](list), {}
                for record in islice(records, 20_000):
                    for table, row in inserts_for(record, self._hash):
                        rows[table].append(row)
                    reached[record.place.partition] = record.place.offset + 1
                self._store(topic, rows, reached or extent.ends)
                if not reached:
                    break

    def forget(self, before: int) -> None:
        """Drop what the topics have long deleted. It takes a scan, so it is done once a day."""
        if before - (self._fact("forgot", before) or 0) > DAY:
            with self._db:
                for table in INSERTS:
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

    def alarms(self, column: str, value: str, limit: int = 20) -> list[Alarm]:
        """The latest with this `id`, `event` or `root`, each at its last revision."""
        query = f"SELECT value FROM alarms WHERE {column} = ? ORDER BY time DESC LIMIT ?"
        return [ALARMS.decode(one) for (one,) in self._db.execute(query, (value, limit))]

    def alarms_since(self, time: int) -> list[Alarm]:
        query = "SELECT value FROM alarms WHERE time >= ? ORDER BY time DESC"
        return [ALARMS.decode(one) for (one,) in self._db.execute(query, (time,))]

    def last_time(self, account: str | None = None) -> int:
        """Of the latest event, or of an account's. 0 if there is none."""
        condition, values = ("", ()) if account is None else ("WHERE account = ?", (account,))
        return self.ask(f"SELECT max(time) FROM events {condition}", *values)[0][0] or 0

    def notices(self, event: str | None = None, grants: int = -1) -> list[Notice]:
        """Those of the latest grants, for one refused event or for any.

        Only those of a range grant have their terms.
        """
        wanted = "event = ?1" if event else "?1 IS NULL"
        query = f"""SELECT value FROM notices WHERE {wanted} AND grant IN (
            SELECT grant FROM notices WHERE {wanted}
            GROUP BY grant ORDER BY min(place) DESC LIMIT ?2) ORDER BY place"""
        found = self._db.execute(query, (event, grants))
        return [msgpack.decode(one, type=Notice) for (one,) in found]

    def notices_of(self, grant: str) -> list[Notice]:
        found = self.ask("SELECT value FROM notices WHERE grant = ? ORDER BY place", grant)
        return [msgpack.decode(one, type=Notice) for (one,) in found]

    def endings(self, grant: str) -> dict[str, int]:
        """How many of the events that a grant released have each verdict."""
        query = "SELECT verdict, count(*) FROM events WHERE released_by = ? GROUP BY 1"
        return dict(self.ask(f"{query} ORDER BY 2 DESC, 1", grant))

    def linked_to(self, cause: str, limit: int) -> list[Row]:
        """The events that have this one among their other causes."""
        linked = "(home, offset) IN (SELECT home, offset FROM links WHERE cause = ?)"
        return self._select(f"{linked} ORDER BY time, offset LIMIT ?", cause, limit)

    def named(self, column: str, text: str, limit: int) -> list[Row]:
        """The latest events with this `id`, `subject` or `batch_id`."""
        order = "ORDER BY time DESC, element DESC, offset DESC LIMIT ?"
        return self._select(
            f"{column} = ? {order}", self._hash(text.encode(errors="replace")), limit
        )

    def siblings(self, row: Row) -> list[Row]:
        """All the elements of the record that it was split from, and any releases of them."""
        return self._select("batch = ? ORDER BY element, time", row.batch)

    def release_of(self, row: Row) -> Row | None:
        """The event that stands for this one, if it has been released."""
        found = self._select("released_from = ? AND +home = ?", row.offset, row.home)
        return next(iter(found), None)

    def first_unreleased(self, wirings: Sequence[str], since: int) -> int | None:
        """The time of the first event since then that is still suppressed or parked."""
        query = f"""SELECT time FROM events one
            WHERE reason IS NOT NULL AND time >= ? AND wiring IN ({_marks(wirings)})
            AND verdict = ? AND NOT EXISTS (
                SELECT 1 FROM events WHERE released_from = one.offset AND +home = one.home)
            ORDER BY time LIMIT 1"""
        found = self._db.execute(query, (since, *wirings, str(Ruling.SUPPRESSED))).fetchone()
        return found[0] if found else None

    def refusals(
        self,
        limit: int,
        name: str | None = None,
        event: EventId | None = None,
        wirings: Sequence[str] = (),
        **equal: str | None,
    ) -> list[Row]:
        """The latest events that were refused, or would have been.

        `name` is a producer's id, a subject or part of a type. `event` is it as the worker's id.
        """
        filters: dict[str, list[Any]] = {
            f" AND {column} = ?": [value] for column, value in equal.items() if value
        }
        if wirings:
            filters[f" AND wiring IN ({_marks(wirings)})"] = list(wirings)
        if name:
            hashed, place = (
                self._hash(name.encode(errors="replace")),
                event[1:] if event else (-1, -1),
            )
            either = "? IN (id, subject, batch_id) OR instr(type, ?) OR (home, offset) = (?, ?)"
            filters[f" AND ({either})"] = [hashed, name, *place]
        order = "ORDER BY time DESC, rowid DESC LIMIT ?"
        condition = f"reason IS NOT NULL{''.join(filters)} {order}"
        return self._select(condition, *(one for some in filters.values() for one in some), limit)

    def ask(self, query: str, *values: object) -> list[Any]:
        """For a question that has one asker, and is best written beside it."""
        return self._db.execute(query, values).fetchall()

    def samples(self, verdict: str | None, reason: str | None, each: int) -> list[Row]:
        """The first refusal of each of the latest lineages, `each` for a wiring and a type.

        An event that would have had that verdict counts too, as in observe mode.
        """
        reasons = [reason, *(one for one, ruling in RULING_FOR.items() if ruling == verdict)]
        return self._select(
            f"""rowid IN (SELECT first FROM (
                SELECT first, row_number() OVER (PARTITION BY wiring, type ORDER BY time DESC) AS n
                FROM (SELECT rowid AS first, min(offset), wiring, type, time FROM events
                      WHERE reason IS NOT NULL AND reason IN ({_marks(reasons)})
                      GROUP BY home, root)
            ) WHERE n <= ?)""",
            *reasons,
            each,
        )

    def recent_edges(self, events: int) -> list[tuple[str, str, str, int]]:
        """The wiring and type of a cause, the wiring of its effect, and how often, of late.

        An attempt goes where its grant says, which is no way that events flow.
        """
        query = """
            SELECT cause.wiring, cause.type, effect.wiring, count(*)
            FROM events effect
            JOIN events cause ON cause.home = effect.home AND cause.offset = effect.cause
            WHERE effect.rowid > (SELECT max(rowid) FROM events) - ?
                AND ? NOT IN (cause.verdict, effect.verdict)
            GROUP BY 1, 2, 3"""
        return self._db.execute(query, (events, ATTEMPT)).fetchall()

    def _open(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=120, check_same_thread=False)
        self._db.executescript(SCHEMA)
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

    def _store(self, topic: str, rows: dict[str, list[Any]], reached: dict[int, int]) -> None:
        with self._db:
            for table, some in rows.items():
                self._db.executemany(INSERTS[table], some)
            self._db.executemany(
                "INSERT INTO positions VALUES (?, ?, ?) "
                "ON CONFLICT (topic, partition) DO UPDATE SET next = max(next, excluded.next)",
                [(topic, *position) for position in reached.items()],
            )

    def _hash(self, text: bytes | None) -> int | None:
        digest = blake2b(text, key=self._key, digest_size=8).digest() if text else None
        return int.from_bytes(digest, signed=True) if digest else None


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
