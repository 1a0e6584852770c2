"""The values of the journal and of the joins topic, in each version of their schemas."""

from functools import cache
from io import BytesIO
from typing import Any, NamedTuple

from fastavro import parse_schema, schemaless_reader

from lockgroove.core.correlation.joins import Arrival, JoinEntry
from lockgroove.core.model.journal import (
    Barrier,
    Cancellation,
    Control,
    Entry,
    Expectation,
    PolicyChange,
    Release,
    Revocation,
    Stamp,
    Submission,
    SwitchChange,
    Tick,
)
from lockgroove.core.policy.versions import OLDEST, Version
from lockgroove.wire import handwritten_avro
from lockgroove.wire.avro import HEADER_SIZE, Family, FormatError, Schema, plain, typed
from lockgroove.wire.handwritten_avro import write_stamp
from lockgroove.wire.records import Record

JOURNAL = Family("journal")
JOINS = Family("join")

# These names are in released schemas, so they stay whatever the classes are called.
_AVRO_NAMES: dict[type, str] = {
    Stamp: "lockgroove.Stamp",
    Release: "lockgroove.Release",
    Submission: "lockgroove.Submission",
    Revocation: "lockgroove.Revocation",
    Tick: "lockgroove.Tick",
    Barrier: "lockgroove.Barrier",
    Cancellation: "lockgroove.Cancellation",
    PolicyChange: "lockgroove.PolicyChange",
    SwitchChange: "lockgroove.SwitchChange",
    Arrival: "lockgroove.Arrival",
    Expectation: "lockgroove.Expectation",
}
_CLASSES = {name: kind for kind, name in _AVRO_NAMES.items()}
# Each is one zero byte when it is empty.
_ADDED_TO_STAMP = ["links", "size", "account", "report", "lacks_account"]
_NAMING_BRANCHES: dict[str, Any] = {"return_record_name": True, "return_record_name_override": True}


class _Layout(NamedTuple):
    """Which of the fast paths, all written for version 1, hold for a journal schema."""

    splices_records: bool
    stamp_ending: bytes | None
    """What follows a handwritten stamp: the later fields, empty. None if it cannot be used."""


def encode_entry(entry: Entry, record: Record | None = None, version: Version = OLDEST) -> bytes:
    return splice_entry(entry, handwritten_avro.write_record(record) if record else b"", version)


def encode_control(control: Control, version: Version) -> bytes:
    """For the control topic."""
    return _write(control, b"", JOURNAL.numbered[version.schemas.get("control", 1)])


def splice_entry(entry: Entry, encoded_record: bytes, version: Version = OLDEST) -> bytes:
    """The reverse of `split_entry`."""
    return _write(entry, encoded_record, JOURNAL.writer(version))


def decode_entry(value: bytes | None) -> tuple[Entry, Record | None]:
    datum, _ = JOURNAL.read(value, **_NAMING_BRANCHES)
    return _entry(datum), typed(datum["record"], Record | None)


def split_entry(value: bytes | None) -> tuple[Entry, bytes]:
    """An entry, and its record still encoded: the judge passes it on without reading it."""
    value = JOURNAL.single_object(value or b"")
    splices, ending = _layout(JOURNAL.schema_of(value))
    if ending is not None and (found := handwritten_avro.read_stamp(value, HEADER_SIZE)):
        stamp, end = found
        if value.startswith(ending, end):
            return stamp, value[end + len(ending) + 1 :]
    if not splices:
        entry, record = decode_entry(value)
        return entry, handwritten_avro.write_record(record) if record else b""
    datum, rest = JOURNAL.read(value, split=True, **_NAMING_BRANCHES)
    return _entry(datum), rest[1:]  # The first byte is the union's branch.


def encode_join(entry: JoinEntry, journal_value: bytes = b"", version: Version = OLDEST) -> bytes:
    return JOINS.write({"entry": _branch(entry), "stamped": journal_value}, JOINS.writer(version))


def decode_join(value: bytes | None) -> tuple[JoinEntry, bytes]:
    datum, _ = JOINS.read(value, **_NAMING_BRANCHES)
    return _entry(datum), datum["stamped"]


def _write(entry: Entry, encoded_record: bytes, schema: Schema) -> bytes:
    splices, ending = _layout(schema)
    branch = b"\x02" if encoded_record else b"\x00"  # of the union of null and Record
    if ending is not None and type(entry) is Stamp and (stamp := write_stamp(entry)):
        return b"".join((schema.header, stamp, ending, branch, encoded_record))
    if splices:
        return JOURNAL.write({"entry": _branch(entry)}, schema, last_field=branch + encoded_record)
    record = schemaless_reader(BytesIO(branch + encoded_record), _optional_record())
    return JOURNAL.write({"entry": _branch(entry), "record": record}, schema)


def _branch(entry: Entry | JoinEntry) -> tuple[str, Any]:
    return _AVRO_NAMES[type(entry)], plain(entry)


def _entry(datum: dict[str, Any]) -> Any:
    name, fields = datum["entry"]
    if name not in _CLASSES:
        raise FormatError(
            f"this release cannot read a {name} record, because a newer release wrote it; upgrade "
            "Lockgroove"
        )
    return typed(fields, _CLASSES[name])


@cache
def _optional_record() -> Any:
    return parse_schema(JOURNAL.first.canonical_fields[-1]["type"])


@cache
def _layout(schema: Schema) -> _Layout:
    (entry, record), fields = JOURNAL.first.canonical_fields, schema.canonical_fields
    splices = fields[-1] == record
    if not splices or len(fields) != 2:
        return _Layout(splices, None)
    first, now = entry["type"][0]["fields"], fields[0]["type"][0]["fields"]
    added = [one["name"] for one in now[len(first) :]]
    is_known = now[: len(first)] == first and added in ([], _ADDED_TO_STAMP)
    return _Layout(splices, b"\x00" * len(added) if is_known else None)
