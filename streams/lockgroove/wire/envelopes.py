"""The values and headers of our own topics."""

from typing import Any, NamedTuple, get_args

from msgspec import Struct

from lockgroove.core.alarm import Alarm
from lockgroove.core.durations import format_time
from lockgroove.core.joins import JoinEntry
from lockgroove.core.journal import Entry, Stamp
from lockgroove.core.verdict import Notice, Signal, Verdict
from lockgroove.wire import shortcuts
from lockgroove.wire.avro import HEADER_SIZE, Codec, Family, plain, typed
from lockgroove.wire.records import TOKEN_HEADER, TRACE_HEADERS, Headers, Record

ATTRIBUTE_HEADERS = ("ce_id", "ce_source", "ce_type", "ce_subject")

_TRACE_HEADER_LIMIT = 8192
_ENTRY_NAMES = {kind: f"lockgroove.{kind.__name__}" for kind in get_args(Entry | JoinEntry)}
_ENTRY_KINDS = {name: kind for kind, name in _ENTRY_NAMES.items()}


class KeyRecord(Struct, frozen=True):
    id: bytes
    wrapped_hash_key: bytes
    signs_since: int | None


class Position(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    mark: str = "stamped"
    """The next offset to stamp; other marks are a backfill's."""


class Judged(NamedTuple):
    """One record of a verdict topic."""

    verdict: Verdict
    token: str | None
    record: Record


class Posted(NamedTuple):
    """One record of the recovery topic. An admission has the correction, and an attempt's token."""

    notice: Notice
    token: str | None
    record: Record | None


JOURNAL = Family("journal")
JOINS = Family("join")
VERDICTS = Family("verdict")
NOTICES = Family("recovery")
ALARMS = Codec("alarm", Alarm)
SIGNALS = Codec("signal", Signal)
KEYS = Codec("key", KeyRecord)
POSITIONS = Codec("position", Position)

encode_record = shortcuts.write_record


def encode_entry(entry: Entry, record: Record | None = None) -> bytes:
    return splice_entry(entry, encode_record(record) if record else b"")


def splice_entry(entry: Entry, encoded_record: bytes) -> bytes:
    """The reverse of `split_entry`."""
    branch = b"\x02" if encoded_record else b"\x00"  # of the union of null and Record
    if type(entry) is Stamp and (stamp := shortcuts.write_stamp(entry)):
        return b"".join((JOURNAL.current.header, stamp, branch, encoded_record))
    datum = {"entry": (_ENTRY_NAMES[type(entry)], plain(entry))}
    return JOURNAL.write(datum, last_field=branch + encoded_record)


def decode_entry(value: bytes | None) -> tuple[Entry, Record | None]:
    datum, _ = JOURNAL.read(value, return_record_name=True, return_record_name_override=True)
    return _entry(datum), typed(datum["record"], Record | None)


def split_entry(value: bytes | None) -> tuple[Entry, bytes]:
    """An entry, and its record still encoded: the judge passes it on without reading it."""
    value = value and JOURNAL.single_object(value)
    if (
        value
        and value.startswith(JOURNAL.current.header)
        and (found := shortcuts.read_stamp(value, HEADER_SIZE))
    ):
        return found[0], value[found[1] + 1 :]
    datum, rest = JOURNAL.read(
        value, split=True, return_record_name=True, return_record_name_override=True
    )
    return _entry(datum), rest[1:]  # The first byte is the union's branch.


def encode_join(entry: JoinEntry, journal_value: bytes = b"") -> bytes:
    return JOINS.write(
        {"entry": (_ENTRY_NAMES[type(entry)], plain(entry)), "stamped": journal_value}
    )


def decode_join(value: bytes | None) -> tuple[JoinEntry, bytes]:
    datum, _ = JOINS.read(value, return_record_name=True, return_record_name_override=True)
    return _entry(datum), datum["stamped"]


def _entry(datum: dict[str, Any]) -> Any:
    name, fields = datum["entry"]
    return typed(fields, _ENTRY_KINDS[name])


def encode_verdict(verdict: Verdict, token: str | None, encoded_record: bytes) -> bytes:
    if delivery := shortcuts.write_delivery(verdict, token):
        return b"".join((VERDICTS.current.header, delivery, encoded_record))
    datum = plain(verdict)
    datum["token"] = token
    # Naming the branch of a union saves fastavro from validating the datum to find it.
    if verdict.left:
        datum["left"] = ("lockgroove.BudgetLeft", datum["left"])
    if verdict.spent:
        datum["spent"] = ("lockgroove.Spent", datum["spent"])
    if verdict.evidence:
        datum["evidence"] = ("lockgroove.Evidence", datum["evidence"])
    return VERDICTS.write(datum, last_field=encoded_record)


def decode_verdict(value: bytes | None) -> Judged:
    datum, _ = VERDICTS.read(value)
    return Judged(typed(datum, Verdict), datum["token"], typed(datum["record"], Record))


def encode_notice(notice: Notice, token: str | None, encoded_record: bytes) -> bytes:
    branch = b"\x02" if encoded_record else b"\x00"  # of the union of null and Record
    return NOTICES.write(plain(notice) | {"token": token}, last_field=branch + encoded_record)


def decode_notice(value: bytes | None) -> Posted:
    datum, _ = NOTICES.read(value)
    record = typed(datum["record"], Record | None)
    return Posted(typed(datum, Notice), datum["token"], record)


def producer_headers(record: Record) -> Headers:
    """The headers that ride on the journal record and then on the verdict."""
    texts = record.id, record.source, record.type, record.subject
    headers: Headers = [
        (name, text.encode()) for name, text in zip(ATTRIBUTE_HEADERS, texts, strict=True) if text
    ]
    for header in record.headers:
        if header.name in TRACE_HEADERS:
            return headers + trace_headers(record)
    return headers


def trace_headers(record: Record) -> Headers:
    traces = {
        header.name: header.value
        for header in record.headers
        if header.name in TRACE_HEADERS and len(header.value or b"") <= _TRACE_HEADER_LIMIT
    }
    return list(traces.items())


def lineage_headers(verdict: Verdict, token: str | None) -> Headers:
    headers: Headers = [
        ("ce_lineageevent", verdict.event.encode()),
        ("ce_lineageroot", verdict.root.encode()),
        ("ce_lineagedepth", b"%d" % verdict.depth),
        ("ce_lineagewiring", verdict.wiring.encode()),
    ]
    if verdict.cause:
        headers.append(("ce_lineagecause", verdict.cause.encode()))
    if token:
        headers.append((TOKEN_HEADER, token.encode()))
    if verdict.reason:
        headers.append(("ce_lineagereason", verdict.reason.encode()))
    if verdict.not_before:
        headers.append(("ce_lineagenotbefore", format_time(verdict.not_before).encode()))
    if verdict.via:
        headers.append(("ce_lineagevia", verdict.via.encode()))
    if verdict.grant:
        headers.append(("ce_lineagegrant", verdict.grant.encode()))
    if verdict.coalesced:
        headers.append(("ce_lineagecoalesced", b"true"))
    if verdict.cycle:
        headers.append(("ce_lineagecycle", ",".join(verdict.cycle).encode()))
    return headers
