"""Confluent's framing of our own values, for a deployment that has a Schema Registry.

A frame names its schema by an id that only the registry can resolve. So that reading never waits
on the registry, a framed record of any version but the first names its schema in a header too.
"""

from collections.abc import Mapping

from lockgroove.core.model.journal import Entry
from lockgroove.wire.avro import FormatError, confluent_framed
from lockgroove.wire.entries import JOURNAL, decode_entry
from lockgroove.wire.records import Headers, Output, RawRecord, Record

SCHEMA_HEADER = "lockgroove-schema"
"""The schema's CRC-64-AVRO fingerprint, in hex."""


def framed(outputs: list[Output], schema_ids: Mapping[str, int]) -> list[Output]:
    """The same records, in Confluent's framing where their topic has a registered schema."""
    if not schema_ids:
        return outputs
    return [
        _framed(one, one.value, schema_ids[one.topic])
        if one.value and one.topic in schema_ids
        else one
        for one in outputs
    ]


def unframed(value: bytes | None, headers: Headers | None) -> tuple[bytes, Headers]:
    """A journal record's value in single-object encoding, and its headers without the framing's."""
    if not (value and value[0] == 0):
        return value or b"", headers or []
    named = next((one for name, one in headers or () if name == SCHEMA_HEADER), None)
    try:
        fingerprint = bytes.fromhex(named.decode()) if named else None
    except ValueError:
        raise FormatError(f"the header {SCHEMA_HEADER} is damaged") from None
    others = [one for one in headers or () if one[0] != SCHEMA_HEADER]
    return JOURNAL.single_object(value, fingerprint), others


def decode_journal_record(raw: RawRecord) -> tuple[Entry, Record | None]:
    """`decode_entry` for a record as the journal holds it, framed or not."""
    return decode_entry(unframed(raw.value, raw.headers)[0])


def _framed(output: Output, value: bytes, schema_id: int) -> Output:
    headers = output.headers
    if JOURNAL.wrote(value) and (schema := JOURNAL.schema_of(value)) is not JOURNAL.first:
        headers = [*(headers or ()), (SCHEMA_HEADER, schema.fingerprint.hex().encode())]
    return output._replace(value=confluent_framed(value, schema_id), headers=headers)
