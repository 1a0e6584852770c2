"""Copies what the checks need into SQLite, so that memory does not grow with the run."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any, cast

from confluent_kafka import Message

from chaos.auditor.controls import Controls
from chaos.auditor.topics import decode, read, topics_of

_VERDICT_TOPICS = ("delivered", "receipts", "suppressed-loop", "budget-exhausted", "rejected")
_MOST_NESTING = 128

# A `place` names a raw record, or an element of one. A `lane` and a `turn` are a partition and an
# offset of a topic that keeps order, and a `home` and a `position` are those of the journal.
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -65536;
CREATE TABLE raw (
    place, whole, wiring, type, subject, readable, content, identity, token, other_token, answers,
    planted, tokens, cost, try_id, arrived, lane, turn, carried
);
CREATE TABLE control (home, position, about, number, value);
CREATE TABLE report (place, position);
CREATE TABLE verdict (
    place, whole, topic, ruling, reason, event, home, position, wiring, root, cause, depth, time,
    released_from, not_before, links, token, total_tokens, total_cost, events_left,
    events_on_record, tokens_on_record, cost_on_record
);
CREATE TABLE delivery (lane, turn, event, carried);
CREATE TABLE notice (grant_id, phase, denial, token, output);
CREATE TABLE call (grant_id);
CREATE TABLE spending (root, account, tokens INTEGER, time INTEGER);
"""
_INDEXES = """
CREATE UNIQUE INDEX raw_place ON raw (place);
CREATE INDEX verdict_place ON verdict (place);
CREATE INDEX verdict_token ON verdict (token);
CREATE INDEX verdict_event ON verdict (event);
CREATE INDEX verdict_releases ON verdict (released_from) WHERE released_from IS NOT NULL;
CREATE INDEX raw_notes ON raw (token) WHERE type = 'lockgroove.call';
CREATE INDEX raw_reports ON raw (token) WHERE type = 'lockgroove.spend';
CREATE INDEX raw_order ON raw (lane, turn) WHERE carried IS NOT NULL;
CREATE INDEX report_place ON report (place);
"""
_DEEPEST_FIRST = """
UPDATE raw SET token = other_token, other_token = token WHERE other_token IS NOT NULL
    AND (SELECT depth FROM verdict WHERE verdict.token = raw.other_token)
        > (SELECT depth FROM verdict WHERE verdict.token = raw.token)
"""


def gather(bootstrap: str, name: str, deeds: Path, file: Path) -> sqlite3.Connection:
    """`deeds` is the folder in which the handlers have noted their calls and their spending."""
    evidence, topics = sqlite3.connect(file), topics_of(bootstrap, name)
    evidence.executescript(_TABLES)

    def records(is_wanted: Callable[[str], bool]) -> Iterator[Message]:
        return read(bootstrap, [one for one in topics if is_wanted(one.removeprefix(f"{name}."))])

    for table, row in _from_the_journal(records("journal".__eq__)):
        _insert(evidence, table, [row])
    wirings = Controls(evidence).latest["wirings"]
    raw = records(lambda topic: topic.startswith("raw."))
    _insert(evidence, "raw", (row for message in raw for row in _raw(message, wirings)))
    _insert(evidence, "verdict", map(_verdict, records(_VERDICT_TOPICS.__contains__)))
    destinations = {one.get("deliver_to") for one in wirings.values()}
    _insert(
        evidence, "delivery", map(_delivery, records(lambda one: f"{name}.{one}" in destinations))
    )
    _insert(evidence, "notice", map(_notice, records("recovery".__eq__)))
    for table, notes in {"call": deeds / "calls", "spending": deeds / "spending"}.items():
        lines = notes.read_text().splitlines() if notes.exists() else []
        _insert(evidence, table, (tuple(line.split()) for line in lines))
    evidence.executescript(_INDEXES + _DEEPEST_FIRST)
    return evidence


def _insert(evidence: sqlite3.Connection, table: str, rows: Iterable[tuple[Any, ...]]) -> None:
    width = len(evidence.execute(f"SELECT * FROM {table}").description)
    with evidence:
        evidence.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * width)})", rows)


def _raw(message: Message, wirings: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    """A row for the record, or for each element of it."""
    pairs = cast("list[tuple[str, bytes]]", message.headers() or [])
    headers = {name: value.decode() for name, value in pairs}
    wiring, key, value = _suffix(message.topic()), message.key(), message.value()
    type, subject, id = (headers.get(f"ce_{name}") for name in ("type", "subject", "id"))
    tokens = headers.get("ce_lineagetoken")
    token, other_token, *_ = [*map(_digest, tokens.split(",") if tokens else ()), None, None]
    place = f"{wiring}/{message.partition()}/{message.offset()}"
    parts: list[tuple[str, bytes, str | None]]
    if path := wirings[wiring].get("split"):
        elements = map(_spelling, json.loads(value or b"")[path.removesuffix("[*]")])
        parts = [(f"{place}#{n}", _digest(key, key, one), one) for n, one in enumerate(elements)]
    else:
        parts = [(place, _digest(key, key, value, pairs), _readable(value))]
    for number, (place, whole, data) in enumerate(parts):
        content = _digest(type, subject, data or value)
        spending = {} if number else headers  # A batch's spending goes with its first element.
        yield (
            *(place, whole, wiring, type, subject, bool(type and data), content),
            id and _digest(wiring, headers.get("ce_source"), id, number, content, tokens),
            *(token, other_token, headers.get("answers"), headers.get("planted")),
            *(spending.get("ce_spenttokens", "0"), spending.get("ce_spentcost", "0")),
            *(headers.get("ce_tryid"), message.timestamp()[1]),
            *(message.partition(), message.offset()),
            _carried(message) if "deliver_to" in wirings[wiring] else None,
        )


def _readable(value: bytes | None) -> str | None:
    """Its JSON in one spelling, or None."""
    try:
        too_deep = (value or b"").startswith(b"[" * (_MOST_NESTING + 1))
        return None if too_deep else _spelling(json.loads(value or b"null"))
    except ValueError:
        return None


def _spelling(data: object) -> str:
    return json.dumps(data, sort_keys=True)


def _carried(message: Message) -> bytes:
    return _digest(message.key(), message.value(), message.timestamp()[1])


def _delivery(message: Message) -> tuple[Any, ...]:
    event = dict(cast("Any", message.headers()))["ce_lineageevent"].decode()
    return message.partition(), message.offset(), event, _carried(message)


def _verdict(message: Message) -> tuple[Any, ...]:
    verdict = decode(message.value())
    record, token, topic = verdict["record"], verdict["token"], _suffix(message.topic())
    spent, left, on_record = (verdict[part] or {} for part in ("spent", "left", "evidence"))
    headers = [(header["name"], header["value"]) for header in record["headers"]]
    place, content = _place(record), [record["value"], headers]
    if element := dict(headers).get("ce_lineageelement"):
        place += f"#{element.decode().partition('/')[0]}"
        content = [_readable(record["value"])]
    links = dict(cast("Any", message.headers())).get("ce_lineagelinks")
    return (
        *(place, _digest(message.key(), record["key"], *content)),
        "delivered" if topic == "receipts" else topic,
        *(verdict["verdict"], verdict["reason"], verdict["event"]),
        *map(int, verdict["event"].split("-")[1:]),
        *(verdict[part] for part in ("wiring", "root", "cause", "depth", "time")),
        *(verdict["released_from"], verdict["not_before"], links and links.decode()),
        token and _digest(token),
        *(spent.get("total_tokens", "0"), spent.get("total_cost", "0"), left.get("events")),
        *(on_record.get(part) for part in ("events", "tokens", "cost")),
    )


def _from_the_journal(journal: Iterable[Message]) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Only the journal says where each control took effect, and when each report was charged."""
    for message in journal:
        value, at = message.value() or b"", (message.partition(), message.offset())
        is_event = value[10] == 0  # the first branch of the union
        if is_event and b"lockgroove.spend" not in value:
            continue
        match decode(value):
            case {"entry": {"type": "lockgroove.spend"}, "record": record}:
                yield "report", (_place(record), message.offset())
            case {"entry": {"document": document, "number": number}}:
                yield "control", (*at, "policy", number, document)
            case {"entry": {"stopped": stopped, "wiring": wiring, "number": number}}:
                yield "control", (*at, f"switch {wiring}", number, stopped)
            case {"entry": {"time": time, **nothing_else}} if not nothing_else:
                yield "control", (*at, "tick", time, None)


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
