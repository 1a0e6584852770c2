"""The values and headers of our own topics, except those that `entries` has."""

from collections.abc import Mapping
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.durations import format_time
from lockgroove.core.model.releases import Released
from lockgroove.core.model.verdict import Halt, Notice, Permit, Signal, Verdict
from lockgroove.wire import handwritten_avro
from lockgroove.wire.avro import Codec, Family, plain, typed
from lockgroove.wire.records import TOKEN_HEADER, TRACE_HEADERS, Headers, Record

LINKS_HEADER, CLAIMED_HEADER = "ce_lineagelinks", "ce_lineageclaimed"
ACCOUNT_HEADER, DEADLINE_HEADER = "ce_lineageaccount", "ce_lineagedeadline"

_NAME = attrgetter("name")
_TRACE_HEADER_LIMIT = 8192
_TRACE_LISTS = ("baggage", "tracestate", "ce_tracestate")


class KeyRecord(Struct, frozen=True):
    id: bytes
    wrapped_hash_key: bytes
    signs_since: int | None


class Position(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    mark: str = "stamped"
    """The next offset to stamp; other marks are a backfill's, or hold a stream's numbering."""


class Judged(NamedTuple):
    """One record of a verdict topic."""

    verdict: Verdict
    token: str | None
    record: Record


class NoticeRecord(NamedTuple):
    """One record of the recovery topic. An admission has the correction, and an attempt's token."""

    notice: Notice
    token: str | None
    record: Record | None


VERDICTS = Family("verdict")
NOTICES = Family("recovery")
ALARMS = Codec("alarm", Alarm)
SIGNALS = Codec("signal", Signal)
PERMITS = Codec("permit", Permit)
HALT_RECORDS = Codec("halt", Halt)
RELEASES = Codec("release", Released)
KEYS = Codec("key", KeyRecord)
POSITIONS = Codec("position", Position)

encode_record = handwritten_avro.write_record


def encode_verdict(verdict: Verdict, token: str | None, encoded_record: bytes) -> bytes:
    if delivery := handwritten_avro.write_delivery(verdict, token):
        return b"".join((VERDICTS.first.header, delivery, encoded_record))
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


def decode_notice(value: bytes | None) -> NoticeRecord:
    datum, _ = NOTICES.read(value)
    record = typed(datum["record"], Record | None)
    return NoticeRecord(typed(datum, Notice), datum["token"], record)


def producer_headers(record: Record) -> Headers:
    """The producer's headers that are copied to the journal record and then to the verdict."""
    headers: Headers = []
    if record.id:
        headers.append(("ce_id", record.id.encode()))
    if record.source:
        headers.append(("ce_source", record.source.encode()))
    if record.type:
        headers.append(("ce_type", record.type.encode()))
    if record.subject:
        headers.append(("ce_subject", record.subject.encode()))
    if TRACE_HEADERS.isdisjoint(map(_NAME, record.headers)):
        return headers
    return headers + trace_headers(record)


def trace_headers(record: Record) -> Headers:
    """One of each name. A list that came as several headers is joined, as some clients read one."""
    traces: dict[str, bytes | None] = {}
    for header in record.headers:
        name, value = header.name, header.value
        if name in _TRACE_LISTS and traces.get(name):
            value = b",".join(filter(None, (traces[name], value)))
        if name in TRACE_HEADERS and len(value or b"") <= _TRACE_HEADER_LIMIT:
            traces[name] = value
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
    if verdict.links:
        headers.append((LINKS_HEADER, ",".join(verdict.links).encode()))
    if verdict.claimed:
        headers.append((CLAIMED_HEADER, b"true"))
    if verdict.account:
        headers.append((ACCOUNT_HEADER, verdict.account.encode()))
    if verdict.deadline:
        headers.append((DEADLINE_HEADER, b"%d" % verdict.deadline))
    return headers


def with_header_facts(verdict: Verdict, headers: Mapping[str, bytes | None]) -> Verdict:
    """A decoded verdict, with the facts that its schema has no field for."""
    links, claimed = headers.get(LINKS_HEADER), CLAIMED_HEADER in headers
    account = (headers.get(ACCOUNT_HEADER) or b"").decode(errors="replace")
    due = headers.get(DEADLINE_HEADER)
    deadline = int(due) if due and due.isdigit() else None
    if not (links or claimed or account or deadline):
        return verdict
    named = tuple(links.decode(errors="replace").split(",")) if links else ()
    return replace(
        verdict, links=named, claimed=claimed, account=account or None, deadline=deadline
    )
