"""Stamping: from a raw record to what the journal holds of it. It reads no clock."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from lockgroove.core.correlation.joins import Arrival, Link
from lockgroove.core.model.amounts import format_amount, parse_amount
from lockgroove.core.model.enums import (
    CLAIM,
    EXPECTATION,
    FAILED_CALL,
    NOTES,
    SKIPPED_CALL,
    SKIPS,
    Reason,
    Via,
)
from lockgroove.core.model.journal import Expect, Stamp, Ticket
from lockgroove.core.model.tokens import Keyring
from lockgroove.core.policy.compiled import Policy
from lockgroove.wire import ways_back
from lockgroove.wire.cloudevents import ParsedRecord
from lockgroove.wire.records import Header, RawRecord, Record
from lockgroove.wire.registry_payloads import Schemas

ENVELOPE_ROOM = 192 * 1024
"""What a verdict may add to a record: attributes, headers and evidence."""

MESSAGE_LIMIT = 4 * 1024 * 1024
"""`max.message.bytes` of the topics that we create: four times what a broker takes by default."""

_KEY_KEPT = 16 * 1024  # of a record that is too large
_NONCE = re.compile(r"[\w-]{16,64}", re.ASCII)
_NONCE_RULE = "its id must be a nonce of 16 to 64 letters, digits, - and _"
_EXPECT_RULE = "it needs an `id`, and the `wiring` of a source that has `join_id_from`"
_ERROR_NAME = re.compile(r"[A-Za-z_][\w.]{0,79}", re.ASCII)


class Stamped(NamedTuple):
    home: int
    """The journal partition."""
    stamp: Stamp
    record: Record
    arrival: Arrival | None = None
    """Set where the join decides its cause."""


class Stamper:
    def __init__(
        self,
        policy: Policy,
        number: int,
        keyring: Keyring,
        message_limit: int = MESSAGE_LIMIT,
        schemas: Schemas | None = None,
    ) -> None:
        self.policy = policy
        self.number = number
        self._keyring = keyring
        self._largest = message_limit - ENVELOPE_ROOM
        self._schemas = schemas
        self._meeting = ways_back.JoinKeys(policy.topology, keyring)

    def stamp(self, raw: RawRecord, wiring: str) -> Stamped:
        policy, keyed = self.policy, self._keyring.hash
        settings, room = policy.wiring(wiring), self._largest - _size(raw)
        reading = ParsedRecord(
            raw, policy.attributes(wiring), settings.type, too_large=room < 0, schemas=self._schemas
        )
        attributes, payload = reading.attributes, reading.payload
        record = _record(raw, reading, room)
        type = record.type or ""
        rules = policy.for_type(type)

        token, via, joins = attributes.get("lineagetoken"), None, settings.needs_joining
        if settings.kind == "source" and (token or joins or settings.token_header):
            payload, token, via = ways_back.find_token(settings, raw, payload, token)
        signed = (token or "").encode()
        cause, token_fault = self._verify(signed, raw.time) if signed else (None, None)
        in_payload = via in (Via.FIELD, Via.TEXT)
        if in_payload and token_fault is Reason.EXPIRED_CAUSE:  # Nobody clears it from the object.
            token_fault = None

        # These read the payload before the normaliser changes it.
        fault, detail, expects = self._examine(reading, record, payload)
        probes = self._meeting.probes(wiring, type, record.subject, payload) if joins else ()
        if room < 0:
            fingerprint = xxh3_128_digest(raw.value or b"")
        else:
            fingerprint = rules.normaliser.fingerprint(payload)
        subject = rules.normaliser.mask_subject(record.subject).encode() if record.subject else b""
        key = keyed(type.encode(), subject, fingerprint)

        origin = (record.source or "").encode(), (record.id or "").encode()
        tokens, cost = _report(attributes.get("spenttokens")), _report(attributes.get("spentcost"))
        stamp = Stamp(
            wiring=wiring,
            type=type,
            time=raw.time,
            policy=self.number,
            fingerprint=fingerprint,
            key=key,
            subject=keyed(wiring.encode(), subject) if record.subject else b"",
            identity=keyed(wiring.encode(), *origin, key, signed) if record.id else b"",
            cause=cause,
            fault=fault,
            detail=detail,
            token_fault=token_fault,
            spent_tokens=tokens or "0",
            spent_cost=cost or "0",
            bad_report=tokens is None or cost is None or "badreport" in attributes,
            via=via if cause else None,
            expects=expects,
        )
        if cause and not joins:
            return Stamped(cause.home, stamp, record)
        by_subject = settings.subject_limit is not None and record.subject is not None
        routing = subject if by_subject else _routing(raw, record)
        partition = xxh3_64_intdigest(routing) % policy.topology.partitions
        if not joins:
            return Stamped(partition, stamp, record)
        kind = keyed(type.encode(), subject)
        arrival = Arrival(
            wiring=wiring,
            time=raw.time,
            home=partition,
            link=Link(cause, stamp.via),
            single_use=keyed(wiring.encode(), kind, signed) if in_payload else b"",
            kind=kind,
            identity=stamp.identity,
            probes=probes,
            wait=settings.join_wait,
            within=settings.join_within,
            remember=policy.topology.retention,
            urgent=rules.rules.must_deliver,
        )
        return Stamped(cause.home if cause else partition, stamp, record, arrival)

    def _examine(
        self, reading: ParsedRecord, record: Record, payload: Any
    ) -> tuple[Reason | None, str, tuple[Expect, ...]]:
        """The record's fault and its detail, and what it leads us to expect."""
        if reading.fault:
            return reading.fault.reason, reading.fault.detail, ()
        type, meeting = record.type or "", self._meeting
        if type == EXPECTATION:
            expect = meeting.expected_id(payload)
            return (None, "", (expect,)) if expect else (Reason.BAD_ATTRIBUTE, _EXPECT_RULE, ())
        if type in NOTES:
            return *_read_note(record, payload), ()
        echoes = meeting.expected_echoes(type, record.subject, payload) if meeting.echoes else ()
        return None, "", echoes

    def _verify(self, token: bytes, now: int) -> tuple[Ticket | None, Reason | None]:
        ticket = self._keyring.verify(token)
        if ticket is None:
            return None, Reason.BAD_TOKEN
        if now - ticket.issued > self.policy.topology.token_lifetime:
            return None, Reason.EXPIRED_CAUSE
        return ticket, None


def _size(raw: RawRecord) -> int:
    # The key and headers may travel twice: on the verdict, and in its envelope in Base64.
    size = len(raw.value or b"") + 3 * len(raw.key or b"")
    for name, value in raw.headers or ():
        size += 10 * len(name) + 3 * len(value or b"") + 24
    return size


def _record(raw: RawRecord, reading: ParsedRecord, room: int) -> Record:
    attributes, too_large = reading.attributes, room < 0
    return Record(
        topic=raw.topic,
        partition=raw.partition,
        offset=raw.offset,
        key=None if too_large and len(raw.key or b"") > _KEY_KEPT else raw.key,
        value=None if too_large else raw.value,
        headers=[] if too_large else [Header(*header) for header in raw.headers or ()],
        id=attributes.get("id"),
        source=attributes.get("source"),
        type=attributes.get("type"),
        subject=attributes.get("subject"),
        structured=reading.structured,
        digest=sha256(raw.value or b"").hexdigest() if too_large else None,
        decoded=reading.decoded if len(reading.decoded or b"") <= room // 2 else None,
    )


def _routing(raw: RawRecord, record: Record) -> bytes:
    if raw.key:
        return raw.key
    if record.subject:
        return record.subject.encode()
    if record.id:
        return f"{record.source or ''} {record.id}".encode()
    # With nothing to tell them apart, one raw partition's records stay together and in order.
    return f"{raw.topic} {raw.partition}".encode()


def _report(text: str | None) -> str | None:
    if text is None:
        return "0"
    amount = parse_amount(text)
    return None if amount is None else format_amount(amount)


def _read_note(record: Record, payload: Any) -> tuple[Reason | None, str]:
    said = payload if isinstance(payload, dict) else {}
    if record.type == FAILED_CALL:
        # Only the error's class goes further, as its message may quote the payload.
        name = said.get("error")
        return Reason.HANDLER_FAILED, name if type(name) is str and _ERROR_NAME.fullmatch(
            name
        ) else ""
    if record.type == SKIPPED_CALL:
        if said.get("reason") in SKIPS:
            return Reason(said["reason"]), ""
        return Reason.BAD_ATTRIBUTE, f"its `reason` must be one of {', '.join(SKIPS)}"
    if record.type == CLAIM:
        nonce = record.id or ""
        return (None, nonce) if _NONCE.fullmatch(nonce) else (Reason.BAD_CLAIM, _NONCE_RULE)
    return None, ""
