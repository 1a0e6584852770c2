"""Stamping: from a raw record to what the journal holds of it. It reads no clock."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest, xxh3_128_digest

from lockgroove.core.amounts import format_amount, parse_amount
from lockgroove.core.journal import Stamp, Ticket
from lockgroove.core.policy import Policy
from lockgroove.core.tokens import Keyring
from lockgroove.core.words import CLAIM, FAILED_CALL, SKIPPED_CALL, SKIPS, Reason
from lockgroove.wire.cloudevents import Reading
from lockgroove.wire.records import Header, RawRecord, Record

ENVELOPE_ROOM = 192 * 1024
"""What a verdict may add to a record: attributes, headers and evidence."""

MESSAGE_LIMIT = 4 * 1024 * 1024
"""`max.message.bytes` of the topics that we create: four times what a broker takes by default."""

_KEY_KEPT = 16 * 1024  # of a record that is too large
_NONCE = re.compile(r"[\w-]{16,64}", re.ASCII)
_NONCE_RULE = "its id must be a nonce of 16 to 64 letters, digits, - and _"
_ERROR_NAME = re.compile(r"[A-Za-z_][\w.]{0,79}", re.ASCII)


class Stamped(NamedTuple):
    home: int
    stamp: Stamp
    record: Record


class Stamper:
    def __init__(
        self, policy: Policy, number: int, keyring: Keyring, message_limit: int = MESSAGE_LIMIT
    ) -> None:
        self.policy = policy
        self.number = number
        self._keyring = keyring
        self._largest = message_limit - ENVELOPE_ROOM

    def stamp(self, raw: RawRecord, wiring: str) -> Stamped:
        policy, keyed = self.policy, self._keyring.hash
        settings = policy.wiring(wiring)
        too_large = _size(raw) > self._largest
        reading = Reading(raw, policy.attributes(wiring), settings.type, too_large=too_large)
        attributes = reading.attributes
        record = _record(raw, reading, too_large=too_large)

        type = record.type or ""
        fault, detail = (
            (reading.fault.reason, reading.fault.detail) if reading.fault else (None, "")
        )
        if type == FAILED_CALL and not fault:
            fault, detail = Reason.HANDLER_FAILED, _error_name(reading.payload)
        elif type == SKIPPED_CALL and not fault:
            fault, detail = _skip_reason(reading.payload)
        elif type == CLAIM and not fault:
            nonce = record.id or ""
            fault, detail = (
                (None, nonce) if _NONCE.fullmatch(nonce) else (Reason.BAD_CLAIM, _NONCE_RULE)
            )
        normaliser = policy.for_type(type).normaliser
        if too_large:
            fingerprint = xxh3_128_digest(raw.value or b"")
        else:
            fingerprint = normaliser.fingerprint(reading.payload)
        subject = normaliser.mask_subject(record.subject).encode() if record.subject else b""
        key = keyed(type.encode(), subject, fingerprint)

        token = attributes.get("lineagetoken", "").encode()
        cause, token_fault = self._verify(token, raw.time) if token else (None, None)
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
            identity=keyed(wiring.encode(), *origin, key, token) if record.id else b"",
            cause=cause,
            fault=fault,
            detail=detail,
            token_fault=token_fault,
            spent_tokens=tokens or "0",
            spent_cost=cost or "0",
            bad_report=tokens is None or cost is None,
        )
        if cause:
            return Stamped(cause.home, stamp, record)
        by_subject = settings.subject_limit is not None and record.subject is not None
        routing = subject if by_subject else _routing(raw, record)
        return Stamped(xxh3_64_intdigest(routing) % policy.topology.partitions, stamp, record)

    def _verify(self, token: bytes, now: int) -> tuple[Ticket | None, Reason | None]:
        ticket = self._keyring.verify(token)
        if ticket is None:
            return None, Reason.BAD_TOKEN
        if now - ticket.issued > self.policy.topology.token_lifetime:
            return None, Reason.EXPIRED_CAUSE
        return ticket, None


def _size(raw: RawRecord) -> int:
    # The key travels twice: in the envelope, and as the key of the verdict.
    size = len(raw.value or b"") + 2 * len(raw.key or b"")
    for name, value in raw.headers or ():
        size += 4 * len(name) + len(value or b"") + 8
    return size


def _record(raw: RawRecord, reading: Reading, *, too_large: bool) -> Record:
    attributes = reading.attributes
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


def _error_name(payload: Any) -> str:
    """The class of a handler's error. Its message may quote the payload, so it goes no further."""
    name = payload.get("error") if isinstance(payload, dict) else None
    return name if isinstance(name, str) and _ERROR_NAME.fullmatch(name) else ""


def _skip_reason(payload: Any) -> tuple[Reason, str]:
    reason = payload.get("reason") if isinstance(payload, dict) else None
    if reason in SKIPS:
        return Reason(reason), ""
    return Reason.BAD_ATTRIBUTE, f"its `reason` must be one of {', '.join(SKIPS)}"
