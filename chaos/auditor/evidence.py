"""Copies what the checks need into SQLite, so that memory does not grow with the run."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any, cast

from confluent_kafka import Message

from chaos.auditor.topics import decode, read

RULINGS = ("delivered", "suppressed-loop", "budget-exhausted", "rejected")

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE raw (
    place, whole, wiring, type, readable, content, identity, token, answers, planted, tokens, cost,
    try_id
);
CREATE TABLE report (place, position);
CREATE TABLE verdict (
    place, whole, topic, ruling, reason, event, position, wiring, root, cause, depth, token,
    total_tokens, total_cost, events_left, events_on_record, tokens_on_record, cost_on_record
);
CREATE TABLE notice (grant_id, phase, denial, token, output);
CREATE TABLE call (grant_id);
"""
_INDEXES = """
CREATE UNIQUE INDEX raw_place ON raw (place);
CREATE INDEX verdict_place ON verdict (place);
CREATE INDEX verdict_token ON verdict (token);
CREATE INDEX raw_notes ON raw (token) WHERE type = 'lockgroove.call';
CREATE INDEX raw_reports ON raw (token) WHERE type = 'lockgroove.spend';
CREATE INDEX report_place ON report (place);
"""


def gather(bootstrap: str, topology: dict[str, Any], calls: Path, file: Path) -> sqlite3.Connection:
    """`calls` has a line with the grant's id for each call of the recovery handler."""
    name, evidence = topology["name"], sqlite3.connect(file)
    evidence.executescript(_TABLES)
    raw = read(bootstrap, [f"{name}.raw.{wiring}" for wiring in topology["wirings"]])
    _insert(evidence, "raw", map(_raw, raw))
    verdicts = read(bootstrap, [f"{name}.{ruling}" for ruling in RULINGS])
    _insert(evidence, "verdict", map(_verdict, verdicts))
    _insert(evidence, "report", _reports(read(bootstrap, [f"{name}.journal"])))
    _insert(evidence, "notice", map(_notice, read(bootstrap, [f"{name}.recovery"])))
    _insert(evidence, "call", ((line,) for line in calls.read_text().splitlines()))
    evidence.executescript(_INDEXES)
    return evidence


def _insert(evidence: sqlite3.Connection, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    width = len(evidence.execute(f"SELECT * FROM {table}").description)
    with evidence:
        evidence.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)


def _raw(message: Message) -> tuple[Any, ...]:
    pairs = cast("list[tuple[str, bytes]]", message.headers() or [])
    headers = {name: value.decode() for name, value in pairs}
    wiring, type, value = _suffix(message.topic()), headers.get("ce_type"), message.value()
    try:
        data, readable = json.dumps(json.loads(value or b"null"), sort_keys=True), type is not None
    except ValueError:
        data, readable = repr(value), False
    content = _digest(type, headers.get("ce_subject"), data)
    id, token = headers.get("ce_id"), headers.get("ce_lineagetoken")
    return (
        f"{wiring}/{message.partition()}/{message.offset()}",
        _digest(message.key(), message.key(), value, pairs),
        wiring,
        type,
        readable,
        content,
        id and _digest(wiring, headers.get("ce_source"), id, content, token),
        token and _digest(token),
        headers.get("answers"),
        headers.get("planted"),
        headers.get("ce_spenttokens", "0"),
        headers.get("ce_spentcost", "0"),
        headers.get("ce_tryid"),
    )


def _verdict(message: Message) -> tuple[Any, ...]:
    verdict = decode(message.value())
    record, token = verdict["record"], verdict["token"]
    spent, left, on_record = (verdict[part] or {} for part in ("spent", "left", "evidence"))
    headers = [(header["name"], header["value"]) for header in record["headers"]]
    return (
        _place(record),
        _digest(message.key(), record["key"], record["value"], headers),
        _suffix(message.topic()),
        verdict["verdict"],
        verdict["reason"],
        verdict["event"],
        int(verdict["event"].rpartition("-")[2]),
        *(verdict[part] for part in ("wiring", "root", "cause", "depth")),
        token and _digest(token),
        spent.get("total_tokens", "0"),
        spent.get("total_cost", "0"),
        left.get("events"),
        *(on_record.get(part) for part in ("events", "tokens", "cost")),
    )


def _reports(journal: Iterable[Message]) -> Iterator[tuple[Any, ...]]:
    """A report of spending has no verdict, so only the journal says when it was charged."""
    for message in journal:
        if b"lockgroove.spend" in (message.value() or b""):
            yield _place(decode(message.value())["record"]), message.offset()


def _notice(message: Message) -> tuple[Any, ...]:
    notice = decode(message.value())
    token = notice["token"] and _digest(notice["token"])
    return notice["grant"], notice["phase"], notice["denial"], token, notice["output"]


def _place(record: dict[str, Any]) -> str:
    return f"{_suffix(record['topic'])}/{record['partition']}/{record['offset']}"


def _suffix(topic: str | None) -> str:
    return (topic or "").rpartition(".")[2]


def _digest(*parts: object) -> bytes:
    return blake2b(repr(parts).encode(), digest_size=12).digest()
