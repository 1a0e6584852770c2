"""Tells the headers that a service set from those that it merely forwarded.

Kafka Streams, and most relays, copy a record's headers to whatever they make of it. So a delivered
record lists the attribute headers that it had, each with a hash of its value. The list is forwarded
with them, and whatever still matches it describes the cause, not the new event.
"""

from collections.abc import Container

from xxhash import xxh32_hexdigest

from lockgroove.core.policy.topology import Wiring
from lockgroove.wire.records import Headers

VERDICT_HEADER = "lockgroove-verdict"
"""On a passthrough record: the Avro verdict, less the value. In Base64, as some consumers read
every header as UTF-8."""
BRIEF_VERDICT_HEADER = "ce_lineageverdict"
"""The same on a `deliver_to` topic, less all that the record itself has."""
LIST_HEADER = "ce_lineageattributes"
"""Such as `type+0a1b2c3d,id=4e5f6a7b`: `+` if we added the header, `=` if the producer set it."""

_OURS = frozenset({VERDICT_HEADER, BRIEF_VERDICT_HEADER, LIST_HEADER})
_ATTRIBUTES = "specversion type id source subject spenttokens spentcost badreport tryid tryrecords"
_LISTED = {f"ce_{name}": name for name in _ATTRIBUTES.split()} | dict.fromkeys(
    ("content-type", "Content-Type", "Content-type"), "content-type"
)
_MOST_LISTED = 64


def listing(headers: Headers, added: Container[str] = ()) -> Headers:
    """The header that lists the attributes among `headers`, if there are any."""
    entries = [
        _entry(name, value, "+" if name in added else "=")
        for name, value in headers
        if name in _LISTED and value
    ]
    return [(LIST_HEADER, ",".join(entries[:_MOST_LISTED]).encode())] if entries else []


def has_forwarded(headers: Headers) -> bool:
    return not _OURS.isdisjoint(dict(headers))


def sort_out(headers: Headers, wiring: Wiring) -> tuple[Headers, Headers]:
    """The headers to keep with the record, and those to read its attributes from."""
    lists = (
        value.decode(errors="replace") for name, value in headers if name == LIST_HEADER and value
    )
    listed = {entry for one in lists for entry in one.split(",", _MOST_LISTED)}
    kept: Headers = []
    own: Headers = []
    inherited: Headers = []
    for name, value in headers:
        if name in (VERDICT_HEADER, BRIEF_VERDICT_HEADER):
            continue
        # Each entry accounts for one header, so the service may add the same value itself.
        if name in _LISTED and value and _take(listed, _entry(name, value, "+")):
            continue
        kept.append((name, value))
        is_inherited = name in _LISTED and value and _take(listed, _entry(name, value, "="))
        (inherited if is_inherited else own).append((name, value))
    said = {_LISTED.get(name) for name, value in own if value}
    return kept, own + [
        (name, value)
        for name, value in inherited
        if _LISTED[name] not in said and _is_all_there_is(_LISTED[name], value or b"", wiring)
    ]


def _is_all_there_is(attribute: str, value: bytes, wiring: Wiring) -> bool:
    """A mirror passes an event on as it is. Its id is not kept, or twins would be resends."""
    match attribute:
        case "type":
            return not (wiring.type or wiring.type_from)
        case "subject":
            return not (wiring.subject_from or wiring.subject_from_key)
        case "content-type":  # A structured event is known by its members.
            return not (wiring.content_type or b"cloudevents" in value.lower())
    return attribute == "source"


def _entry(header: str, value: bytes, sign: str) -> str:
    return f"{_LISTED[header]}{sign}{xxh32_hexdigest(value)}"


def _take(listed: set[str], entry: str) -> bool:
    found = entry in listed
    listed.discard(entry)
    return found
