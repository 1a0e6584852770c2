"""An element of a batch as a raw record of its own, as if its producer had sent it alone."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from lockgroove.core.fingerprint.jsonpath import NOTHING
from lockgroove.core.model.errors import UnreadableError
from lockgroove.core.policy.compiled import Attributes
from lockgroove.wire.cloudevents import STRUCTURED_JSON, first_text, is_structured_event
from lockgroove.wire.decoded_values import read_document
from lockgroove.wire.forwarding import LIST_HEADER
from lockgroove.wire.records import ELEMENT_HEADER, Headers, RawRecord, Record

_OWN = ("type", "id", "source", "subject")
# The batch's spending is charged once, with its first element.
_ONCE = ("spenttokens", "spentcost", "badreport", "tryid", "tryrecords")
ABOUT_THE_VALUE = {
    *(f"ce_{name}" for name in (*_OWN, "specversion")),
    "content-type",
    "content-encoding",
    "content-length",
    "__value_schema_id",
    LIST_HEADER,
}
_ABOUT_THE_BATCH = ABOUT_THE_VALUE | {f"ce_{name}" for name in _ONCE}


class PlaceInBatch(NamedTuple):
    number: int = 0
    of: int = 1


def place_of(record: Record) -> PlaceInBatch:
    """Which element of its batch it is."""
    found = re.fullmatch(rb"(\d{1,9})/(\d{1,9})", record.header(ELEMENT_HEADER) or b"")
    return PlaceInBatch(int(found[1]), int(found[2])) if found else PlaceInBatch()


def as_records(
    batch: RawRecord, attributes: Mapping[str, str], documents: Sequence[bytes], paths: Attributes
) -> Iterator[RawRecord]:
    """`attributes` are the batch's. An element keeps those that `paths` do not find in it."""
    shared = _without_the_batch(batch.headers)
    if "lineagetoken" in attributes and all(name != "ce_lineagetoken" for name, _ in shared):
        shared += _as_headers(attributes, ["lineagetoken"])  # It was in a structured envelope.
    for number, document in enumerate(documents):
        inherited = dict(attributes)
        if "id" in inherited:
            inherited["id"] += f"#{number}"
        headers = shared if number else shared + _as_headers(attributes, _ONCE)
        place = ELEMENT_HEADER, b"%d/%d" % (number, len(documents))
        own = _own_headers(document, inherited, paths)
        yield batch._replace(value=document, headers=[*own, *headers, place])


def as_unpacked(raw: RawRecord, record: Record, paths: Attributes) -> RawRecord:
    """A recorded event as plain JSON, with the attributes that other paths would have given it."""
    document = record.decoded or record.value or b""
    recorded = {name: text for name in _OWN if (text := getattr(record, name))}
    others = [one for one in raw.headers or () if one[0].lower() not in ABOUT_THE_VALUE]
    return raw._replace(value=document, headers=_own_headers(document, recorded, paths) + others)


def _own_headers(document: bytes, inherited: Mapping[str, str], paths: Attributes) -> Headers:
    value = NOTHING
    if any(paths) or b'"specversion"' in document:
        with suppress(UnreadableError):  # Stamping it will say why.
            value = read_document(document)
    if is_structured_event(value):
        return [("content-type", STRUCTURED_JSON.encode())]
    found = zip(paths._fields, (first_text(some, value) for some in paths), strict=True)
    own = {**inherited, **{name: text for name, text in found if text}}
    version = [("ce_specversion", b"1.0")] if own.keys() >= {"type", "id", "source"} else []
    return [*version, *_as_headers(own, _OWN), ("content-type", b"application/json")]


def _without_the_batch(headers: Headers | None) -> Headers:
    return [one for one in headers or () if one[0].lower() not in _ABOUT_THE_BATCH]


def _as_headers(attributes: Mapping[str, str], names: Sequence[str]) -> Headers:
    return [(f"ce_{name}", attributes[name].encode()) for name in names if name in attributes]
