"""The index's tables, and what each record puts into them.

They hold no payload, and producers' ids and subjects only as keyed hashes.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from lockgroove.audit.recording import Stored
from lockgroove.core.grants.ranges import read_range_terms
from lockgroove.core.model.enums import NOTES, SILENT_CALL, SPENDING
from lockgroove.core.model.journal import Stamp, Tick
from lockgroove.core.model.permits import TryEnding
from lockgroove.core.model.verdict import Spent
from lockgroove.wire.avro import FormatError
from lockgroove.wire.elements import place_of
from lockgroove.wire.entries import split_entry
from lockgroove.wire.envelopes import (
    ACCOUNT_HEADER,
    ALARMS,
    CLAIMED_HEADER,
    HALT_RECORDS,
    LINKS_HEADER,
    PERMITS,
    VERDICTS,
    decode_notice,
)
from lockgroove.wire.handwritten_avro import read_record
from lockgroove.wire.records import ELEMENT_HEADER

ATTEMPT = "attempt"
"""Stands for the verdict of a recovery attempt, which has none."""

VERSION = 5
SCHEMA = """
PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA cache_size=-65536;
CREATE TABLE IF NOT EXISTS events (
    home, offset, root, cause, depth, time, wiring, owner, type, verdict, reason, via, repeats,
    tokens, cost, total_tokens, total_cost, topic, partition, place, block, links, claimed,
    account, released_from, released_by, id, subject, batch, element, elements, batch_id,
    UNIQUE (home, offset)
);
CREATE INDEX IF NOT EXISTS by_root ON events (home, root);
CREATE INDEX IF NOT EXISTS by_id ON events (id) WHERE id IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_subject ON events (subject) WHERE subject IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_batch ON events (batch) WHERE batch IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_batch_id ON events (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_account ON events (account, time) WHERE account IS NOT NULL;
CREATE INDEX IF NOT EXISTS releases ON events (released_from) WHERE released_from IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_grant ON events (released_by) WHERE released_by IS NOT NULL;
CREATE INDEX IF NOT EXISTS refusals ON events (time) WHERE reason IS NOT NULL;
CREATE TABLE IF NOT EXISTS links (cause, home, offset, time, UNIQUE (cause, home, offset));
CREATE TABLE IF NOT EXISTS halts (root, place UNIQUE, time, value);
CREATE INDEX IF NOT EXISTS halts_by_root ON halts (root);
CREATE TABLE IF NOT EXISTS alarms (id PRIMARY KEY, revision, event, root, time, value);
CREATE INDEX IF NOT EXISTS alarms_by_event ON alarms (event);
CREATE INDEX IF NOT EXISTS alarms_by_root ON alarms (root);
CREATE TABLE IF NOT EXISTS notices (place INTEGER PRIMARY KEY, grant, event, time, value);
CREATE INDEX IF NOT EXISTS notices_by_grant ON notices (grant);
CREATE INDEX IF NOT EXISTS notices_by_event ON notices (event);
CREATE TABLE IF NOT EXISTS tries (
    home, root, cause, wiring, try, time, tokens, cost, last, emitted, silent, ended, lost, due,
    UNIQUE (home, root, cause, wiring, try)
);
CREATE INDEX IF NOT EXISTS tries_by_last ON tries (home, last);
CREATE TABLE IF NOT EXISTS requests (request PRIMARY KEY, home, root, try, time, tokens, cost);
CREATE INDEX IF NOT EXISTS requests_by_root ON requests (home, root);
CREATE TABLE IF NOT EXISTS permits (request PRIMARY KEY, decision, reason, time);
CREATE TABLE IF NOT EXISTS ticks (home PRIMARY KEY, time);
CREATE TABLE IF NOT EXISTS positions (topic, partition, next, PRIMARY KEY (topic, partition));
CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, value);
"""
_GREATER = "iif(excluded.{0} + 0 > {0} + 0, excluded.{0}, {0})"
INSERTS = {
    "events": f"INSERT OR IGNORE INTO events VALUES ({','.join('?' * 32)})",
    "links": "INSERT OR IGNORE INTO links VALUES (?, ?, ?, ?)",
    "halts": "INSERT OR IGNORE INTO halts VALUES (?, ?, ?, ?)",
    "alarms": """INSERT INTO alarms VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
        SET revision = excluded.revision, time = excluded.time, value = excluded.value
        WHERE excluded.revision > revision""",
    "notices": "INSERT OR IGNORE INTO notices VALUES (?, ?, ?, ?, ?)",
    # A note states its try's totals so far.
    "tries": f"""INSERT INTO tries VALUES ({",".join("?" * 14)}) ON CONFLICT DO UPDATE
        SET tokens = {_GREATER.format("tokens")}, cost = {_GREATER.format("cost")},
            last = max(last, excluded.last), emitted = max(emitted, excluded.emitted),
            silent = min(silent, excluded.silent), ended = max(ended, excluded.ended),
            lost = max(lost, excluded.lost), due = max(due, excluded.due)""",
    "ticks": """INSERT INTO ticks VALUES (?, ?) ON CONFLICT DO UPDATE
        SET time = max(time, excluded.time)""",
    "requests": "INSERT OR IGNORE INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)",
    "permits": "INSERT OR REPLACE INTO permits VALUES (?, ?, ?, ?)",
}

Hash = Callable[[bytes | None], int | None]
Insert = tuple[str, tuple[Any, ...]]
"""A table, and a row for it."""

_NOTHING_SPENT = dict.fromkeys(Spent.__struct_fields__, "0")
_NOT_SPLIT = (None,) * 4
_ELEMENT_MARK = ELEMENT_HEADER.encode()


def inserts_for(stored: Stored, hashed: Hash) -> Iterator[Insert]:
    with suppress(FormatError, ValueError):  # `replay` reports a record that is not ours.
        match stored.place.topic:
            case "recovery":
                yield from _notice(stored)
            case "journal":
                yield from _report(stored)
            case "halts":
                halt = HALT_RECORDS.decode(stored.value)
                yield "halts", (halt.root, stored.place.offset, halt.time, stored.value)
            case "permits":
                permit = PERMITS.decode(stored.value)
                yield "permits", (permit.request, permit.decision, permit.reason, permit.time)
            case "alarms":
                alarm = ALARMS.decode(stored.value)
                about = alarm.id, alarm.revision, alarm.event, alarm.root
                yield "alarms", (*about, alarm.last_time, stored.value)
            case _:
                yield from _verdict(stored, hashed)


def _verdict(stored: Stored, hashed: Hash) -> Iterator[Insert]:
    said, record = VERDICTS.read(stored.value, split=True)
    _, partition, offset = said["event"].split("-")
    headers = dict(stored.headers)
    links = (headers.get(LINKS_HEADER) or b"").decode()
    event = (
        int(partition),
        int(offset),
        _offset(said["root"]),
        _offset(said["cause"]),
        *(said[name] for name in ("depth", "time", "wiring", "owner")),
        (headers.get("ce_type") or b"").decode(),
        *(said[name] for name in ("verdict", "reason", "via")),
        _offset(said["repeats_event"]),
        *(said["spent"] or _NOTHING_SPENT).values(),
        *stored.place,
        links,
        CLAIMED_HEADER in headers,
        (headers.get(ACCOUNT_HEADER) or b"").decode() or None,
        _offset(said["released_from"]),
        said["grant"] if said["released_from"] else None,
        hashed(headers.get("ce_id")),
        hashed(headers.get("ce_subject")),
        *(_place_in_batch(record, hashed) if _ELEMENT_MARK in record else _NOT_SPLIT),
    )
    yield "events", event
    for cause in links.split(",") if links else ():
        yield "links", (cause, *event[:2], said["time"])


def _place_in_batch(encoded: bytes, hashed: Hash) -> tuple[int | None, ...]:
    """An element has its batch's id only where it has none of its own."""
    record = read_record(encoded)
    if not record.header(ELEMENT_HEADER):
        return _NOT_SPLIT
    place = place_of(record)
    batch_id, _, number = (record.id or "").rpartition("#")
    return (
        hashed(f"{record.topic} {record.partition} {record.offset}".encode()),
        *place,
        hashed(batch_id.encode()) if number == str(place.number) else None,
    )


def _notice(stored: Stored) -> Iterator[Insert]:
    notice, _, record = decode_notice(stored.value)
    kept = notice
    if notice.approval and not read_range_terms(notice.approval.terms):
        # The terms for one event name its subject and key.
        kept = replace(notice, approval=replace(notice.approval, terms="null"))
    about = stored.place.offset, notice.grant, notice.event
    yield "notices", (*about, notice.time, msgpack.encode(kept))
    if notice.approval and notice.attempt and record:
        partition, offset = map(int, notice.attempt.split("-")[1:])
        # It is drawn under the refusal that it corrects. The notice does not name its owner.
        where = partition, offset, _offset(notice.root), _offset(notice.event), notice.depth
        what = notice.time, notice.approval.wiring, "", record.type
        outcome = ATTEMPT, None, None, None, *_NOTHING_SPENT.values()
        yield "events", (*where, *what, *outcome, *stored.place, "", False, *[None] * 9)


def _report(stored: Stored) -> Iterator[Insert]:
    """What a runtime said of a try. Only the journal has that, unless the try emitted an event."""
    stamp, _ = split_entry(stored.value)
    if isinstance(stamp, Tick):
        yield "ticks", (stored.place.partition, stamp.time)
    if not (isinstance(stamp, Stamp) and stamp.cause):
        return
    report, (_, home, offset, _) = stamp.report, stored.place
    if not (report or stamp.type == SILENT_CALL):
        return
    name = report.id if report else stamp.identity.hex() or str(offset)
    whose = home, stamp.cause.root, stamp.cause.event, stamp.wiring, name
    # A record that ends the try and has a verdict states the try's spending there.
    emitted = bool(report and report.records and (stamp.fault or stamp.type not in NOTES))
    # A try whose events all have other causes ends with a report, as they may go elsewhere.
    silent = not (emitted or (report and report.records and stamp.type == SPENDING))
    ended = not report or bool(report.records or report.ending)
    lost = bool(report and report.ending is TryEnding.LOST)
    spent = stamp.time, stamp.spent_tokens, stamp.spent_cost
    due = stamp.time + (report.lease if report else 0)
    yield "tries", (*whose, *spent, offset, emitted, silent, ended, lost, due)
    if report and (ask := report.ask):
        asked = stamp.time, ask.tokens, ask.cost
        yield "requests", (ask.request, home, stamp.cause.root, name, *asked)


def _offset(event: str | None) -> int | None:
    return int(event.rpartition("-")[2]) if event else None
