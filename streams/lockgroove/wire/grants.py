"""The records of the grants topic, and the journal entries that they become."""

from hashlib import sha256
from typing import Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lockgroove.core.grants.ranges import RangeTerms, read_range_terms
from lockgroove.core.grants.terms import Terms, read_terms
from lockgroove.core.model.enums import SILENT_CALL
from lockgroove.core.model.journal import (
    Cancellation,
    EventId,
    Revocation,
    Stamp,
    Submission,
    stamp_of,
)
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.versions import Version
from lockgroove.wire.elements import ABOUT_THE_VALUE
from lockgroove.wire.entries import decode_entry
from lockgroove.wire.framing import unframed
from lockgroove.wire.grant_files import Grant, RangeGrant
from lockgroove.wire.origins import Origin, split_origin
from lockgroove.wire.outgoing import Outgoing, binary_event
from lockgroove.wire.records import OUR_PREFIX, Headers, RawRecord, Record
from lockgroove.wire.stamp import Stamper

LARGEST_ARTIFACT = 3 << 20
_LARGEST_TERMS = 96 << 10
_ROOM_FOR_TERMS = 64 << 10  # of the room that a verdict would take
_NO_WIRING = "(grants)"  # No wiring can have this name.
_SUBMIT, _REVOKE, _CANCEL = "lockgroove.grant", "lockgroove.revocation", "lockgroove.cancellation"
LONGEST_REASON = 2048


class Original(Struct, frozen=True):
    """What a released event keeps of its first record, beside what its grant states."""

    headers: Headers = []
    origin: Origin | None = None

    @classmethod
    def of(cls, journalled: RawRecord) -> Self:
        value, headers = unframed(journalled.value, journalled.headers)
        (entry, record), (origin, _) = decode_entry(value), split_origin(headers)
        # An attribute may be the very thing that made it unreadable.
        is_sound = (stamp := stamp_of(entry)) and not stamp.fault
        left_out = (OUR_PREFIX, "ce_spent", "ce_try", "ce_badreport") if is_sound else ("ce_",)
        kept: Headers = [
            (one.name, one.value)
            for one in (record.headers if record else ())
            if not (one.name.lower() in ABOUT_THE_VALUE or one.name.lower().startswith(left_out))
        ]
        return cls(kept, origin and Origin(origin.partition, origin.timestamp))

    @classmethod
    def in_request(cls, raw: RawRecord) -> Self:
        found = dict(raw.headers or ()).get("original")
        return msgspec.json.decode(found, type=cls) if found else cls()


def submission_record(
    grant: Grant | RangeGrant, request: str, by: str, original: Original | None = None
) -> Outgoing:
    """The value is the artifact, untouched. The rest goes in headers."""
    artifact = grant.artifact if isinstance(grant, Grant) else b""
    record = _request(_SUBMIT, grant.terms, request, by, artifact)
    record.headers.append(("signature", grant.signature))
    if original:
        record.headers.append(("original", msgspec.json.encode(original)))
    return record


def revocation_record(terms: Terms | RangeTerms, request: str, by: str, why: str) -> Outgoing:
    return _request(_REVOKE, terms, request, by, why.encode(errors="replace"))


def cancellation_record(root: str, request: str, by: str, why: str) -> Outgoing:
    attributes = {"id": request, "source": "cancel", "type": _CANCEL}
    record = binary_event(attributes, why.encode(errors="replace"), None)
    record.headers.extend([("root", root.encode()), ("by", by.encode(errors="replace"))])
    return record


def range_request(raw: RawRecord, version: Version) -> Submission | Revocation | None:
    """The entry that every partition gets for a range grant. None for any other request."""
    terms = read_range_terms(_terms_in(raw)) if version.grants_ranges else None
    return _entry(raw, terms.canonical().decode(), None) if terms else None


def stamp_request(
    stamper: Stamper, raw: RawRecord
) -> tuple[int, Submission | Revocation | Cancellation, Record | None]:
    """A request's partition, its journal entry, and the event that its artifact would become."""
    version, partitions = stamper.policy.version, stamper.policy.topology.partitions
    if _header(raw, "ce_type") == _CANCEL.encode() and version.stops_calls:
        (request, by), why = _asker(raw), _reason_in(raw)
        root = EventId.parse(_header(raw, "root")[:100].decode(errors="replace"))
        cancellation = Cancellation(request=request, by=by, time=raw.time, root=str(root), why=why)
        return root.partition % partitions, cancellation, None
    terms = read_terms(_terms_in(raw), version.newest_terms)
    if terms is None:
        return 0, _entry(raw, "", None), None
    stamp = record = None
    canonical = terms.canonical()
    if _header(raw, "ce_type") != _REVOKE.encode():
        attributes = {name: getattr(terms, name) for name in ("id", "source", "type", "subject")}
        key = None if terms.key is None else bytes.fromhex(terms.key)
        event = binary_event(attributes, raw.value or None, terms.content_type, key)
        if terms.to is None:
            event.headers.extend(Original.in_request(raw).headers)
        # An admission holds the record, the terms, and most of the terms a second time.
        reserved = max(2 * len(canonical) - _ROOM_FOR_TERMS, 0)
        artifact = RawRecord(*raw[:4], *event)
        # The terms keep the refusal's name, and the stamp has readers only for today's.
        wiring = stamper.policy.current_name(terms.wiring)
        _, stamp, record, _ = stamper.stamp_or_raise(
            artifact, wiring, reserved, is_unpacked=_is_unpacked(terms, stamper.policy)
        )
    partition = EventId.parse(terms.event).partition % partitions
    return partition, _entry(raw, canonical.decode(), stamp), record


def refuse_request(
    stamper: Stamper, raw: RawRecord, error: Exception
) -> list[tuple[int, Submission | Stamp, Record | None]]:
    """For a request that raised `error`: an entry that answers it, and one that rejects it."""
    request, by = _asker(raw)
    unanswerable = Submission(
        request=request, by=by, time=raw.time, terms="", signature=b"", artifact="", stamp=None
    )
    # Nobody has checked its signature, so nothing in it may pass for a token, or for a page.
    bare = raw._replace(key=None, value=None, headers=[("ce_type", _SUBMIT.encode())])
    home, stamp, record, _ = stamper.salvage(bare, _NO_WIRING, error)
    if stamper.policy.for_type(_SUBMIT).rules.must_deliver:
        stamp = replace(stamp, type=SILENT_CALL)
    record = replace(record, id=request or None, digest=sha256(raw.value or b"").hexdigest())
    return [(0, unanswerable, None), (home, stamp, record)]


def _is_unpacked(terms: Terms, policy: Policy) -> bool:
    """An element was exported as it was judged, and a call's event as its handler got it."""
    wiring, target = map(policy.current_name, (terms.wiring, terms.to or ""))
    is_call = target == wiring and policy.consumes(wiring, terms.type)
    return is_call or policy.wiring(wiring).split is not None


def _entry(raw: RawRecord, terms: str, stamp: Stamp | None) -> Submission | Revocation:
    request, by = _asker(raw)
    if _header(raw, "ce_type") == _REVOKE.encode():
        return Revocation(request=request, by=by, time=raw.time, terms=terms, why=_reason_in(raw))
    return Submission(
        request=request,
        by=by,
        time=raw.time,
        terms=terms,
        signature=_header(raw, "signature")[:128],
        artifact=sha256(raw.value or b"").hexdigest(),
        stamp=stamp,
    )


def _header(raw: RawRecord, name: str) -> bytes:
    return dict(raw.headers or ()).get(name) or b""


def _terms_in(raw: RawRecord) -> bytes:
    document = _header(raw, "terms")
    return document if len(document) <= _LARGEST_TERMS else b""


def _reason_in(raw: RawRecord) -> str:
    return (raw.value or b"")[:LONGEST_REASON].decode(errors="replace")


def _asker(raw: RawRecord) -> tuple[str, str]:
    """A request's nonce, and who made it."""
    request, by = (_header(raw, name)[:200] for name in ("ce_id", "by"))
    return request.decode(errors="replace"), by.decode(errors="replace")


def _request(type: str, terms: Terms | RangeTerms, request: str, by: str, value: bytes) -> Outgoing:
    record = binary_event({"id": request, "source": "recover", "type": type}, value, None)
    record.headers.extend([("terms", terms.canonical()), ("by", by.encode(errors="replace"))])
    return record
