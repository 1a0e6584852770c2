"""Reads a raw record by its wiring's settings, and keeps of it what a verdict has room for."""

from hashlib import sha256
from itertools import starmap
from typing import Any

from lockgroove.core.model.errors import UnreadableError
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology, Wiring
from lockgroove.core.policy.values import MAX_TYPE_LENGTH
from lockgroove.wire import elements, forwarding, ways_back
from lockgroove.wire.cloudevents import (
    MAX_ATTRIBUTE_LENGTH,
    ParsedRecord,
    first_text,
    is_structured_event,
)
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import (
    BATCH_TOKEN_HEADER,
    CONTENT_TYPE_HEADER,
    DECODED_HEADER,
    ELEMENT_HEADER,
    Header,
    RawRecord,
    Record,
)
from lockgroove.wire.registry_payloads import Schemas
from lockgroove.wire.unpacking import OversizedBatchError, WorkMeter, unpackers

ENVELOPE_ROOM = 192 * 1024
"""What a verdict may add to a record: attributes, headers and evidence."""

MESSAGE_LIMIT = 4 * 1024 * 1024
"""`max.message.bytes` of the topics that we create: four times what a broker takes by default."""

SMALLEST_LIMIT = 2 * ENVELOPE_ROOM
"""The lowest `max.message.bytes` that the worker accepts. An output with no record fits in it."""

# The longest attributes, twice; 32 ancestors with the longest types; and the fields of a verdict.
_FIXED_ROOM = 100 * 1024
_KEY_KEPT = 16 * 1024  # of a record that is too large


class RecordReader:
    def __init__(
        self,
        policy: Policy,
        message_limit: int = MESSAGE_LIMIT,
        schemas: Schemas | None = None,
        destinations: Destinations | None = None,
    ) -> None:
        self._policy = policy
        self._largest = message_limit - _envelope_room(policy.topology)
        self._schemas = schemas
        self._destinations = destinations or Destinations()
        self._several_tokens = policy.version.has_several_causes
        self.meter = WorkMeter()
        self._unpackers = unpackers(policy.topology, schemas, self.meter)

    def read(
        self,
        raw: RawRecord,
        wiring: str,
        settings: Wiring,
        reserved: int = 0,
        is_unpacked: bool = False,
    ) -> tuple[ParsedRecord, Record]:
        unpacks = wiring in self._unpackers and not is_unpacked
        raw, read = _kept_and_own(_without_marks(raw) if unpacks else raw, settings)
        room = self._largest - reserved - carried_size(raw)
        topic = settings.deliver_to
        if topic and room >= 0 and not self._destinations.describe(topic).admits(raw):
            room = -1
        reading = self._parse(read, wiring, settings, room, unpacks)
        if is_unpacked:
            reading.restore_bytes(raw.value)
        if settings.type_when:
            reading.retype(self._policy.type_rules[wiring])
        if type(reading.fault) is OversizedBatchError:
            self._let_pages_through(reading, reading.fault.values, wiring)
        record = _record(raw, reading, room)
        if reading.was_unpacked:
            record.headers.insert(0, Header(DECODED_HEADER, b"true"))
        if settings.content_type or read is not raw:
            read_as = reading.attributes.get("content-type", "application/json")
            if read_as != (record.content_type or "application/json"):
                record.headers.insert(0, Header(CONTENT_TYPE_HEADER, read_as.encode()))
        return reading, record

    def elements(
        self, raw: RawRecord, wiring: str
    ) -> list[tuple[RawRecord, UnreadableError | None]] | None:
        """Each element, and why it did not decode. None for a record that is judged whole."""
        settings = self._policy.wiring(wiring)
        if not settings.split:
            return None
        raw, read = _kept_and_own(_without_marks(raw), settings)
        room = self._largest - carried_size(raw)
        batch = self._parse(read, wiring, settings, room, unpacks=True, is_split=True)
        if not batch.elements:
            return None
        batch.retype(self._policy.type_rules.get(wiring, ()))
        _, token, _ = ways_back.find_token(settings, raw._replace(headers=[]), batch.payload, None)
        if token and len(token) <= MAX_ATTRIBUTE_LENGTH:
            raw = raw._replace(headers=[*(raw.headers or ()), (BATCH_TOKEN_HEADER, token.encode())])
        documents, faults = zip(*batch.elements, strict=True)
        paths = self._policy.attributes(wiring)
        records = elements.as_records(raw, batch.attributes, documents, paths)
        return list(zip(records, faults, strict=True))

    def _let_pages_through(self, batch: ParsedRecord, values: list[Any], wiring: str) -> None:
        """A batch that cannot be split is a page if it holds one."""
        policy = self._policy
        paths, rules = policy.attributes(wiring).type, policy.type_rules.get(wiring, ())
        for value in values:
            said = value["type"] if is_structured_event(value) else first_text(paths, value)
            type = next((rule.type for rule in rules if rule.holds(value)), said)
            if not (isinstance(type, str) and len(type) <= MAX_TYPE_LENGTH):
                continue
            if policy.for_type(type).rules.must_deliver:
                batch.attributes["type"] = type
                return

    def _parse(
        self,
        raw: RawRecord,
        wiring: str,
        settings: Wiring,
        room: int,
        unpacks: bool,
        is_split: bool = False,
    ) -> ParsedRecord:
        reading = ParsedRecord(
            raw,
            self._policy.attributes(wiring),
            settings.type,
            too_large=room < 0,
            schemas=self._schemas,
            content_type=settings.content_type,
            several_tokens=self._several_tokens,
            unpacker=self._unpackers[wiring] if unpacks else None,
            is_split=is_split,
        )
        if settings.subject_from_key and raw.key:
            reading.take_subject_from(raw.key)
        return reading


def _kept_and_own(raw: RawRecord, settings: Wiring) -> tuple[RawRecord, RawRecord]:
    """With the headers to keep, and with those to read its attributes from."""
    if not (raw.headers and forwarding.has_forwarded(raw.headers)):
        return raw, raw
    kept, own = forwarding.sort_out(raw.headers, settings)
    return raw._replace(headers=kept), raw._replace(headers=own)


def _without_marks(raw: RawRecord) -> RawRecord:
    """Only the stamp may say that a record was decoded or split."""
    if not raw.headers:
        return raw
    marks = DECODED_HEADER, ELEMENT_HEADER, BATCH_TOKEN_HEADER
    return raw._replace(headers=[one for one in raw.headers if one[0] not in marks])


def _envelope_room(topology: Topology) -> int:
    """More than ENVELOPE_ROOM only where there are hundreds of wirings."""
    # Each may have a share of the spending, be in the cycle and its header, and expect echoes.
    return max(
        ENVELOPE_ROOM,
        _FIXED_ROOM
        + sum(
            3 * len(name) + 160 + len(wiring.echoes) * (len(name) + 56)
            for name, wiring in topology.wirings.items()
        ),
    )


def carried_size(raw: RawRecord | Outgoing) -> int:
    """How much of a verdict's message the record may take up."""
    # The key and headers may travel twice: on the verdict, and in its envelope in Base64.
    size = len(raw.value or b"") + 3 * len(raw.key or b"")
    if not raw.headers:
        return size
    names, values = zip(*raw.headers, strict=True)
    return (
        size + 10 * len("".join(names)) + 3 * len(b"".join(filter(None, values))) + 24 * len(names)
    )


def _record(raw: RawRecord, reading: ParsedRecord, room: int) -> Record:
    attributes, too_large = reading.attributes, room < 0
    left_out = b"" if reading.was_unpacked else None  # A runtime decodes it again.
    return Record(
        topic=raw.topic,
        partition=raw.partition,
        offset=raw.offset,
        key=None if too_large and len(raw.key or b"") > _KEY_KEPT else raw.key,
        value=None if too_large else raw.value,
        headers=[] if too_large else list(starmap(Header, raw.headers or ())),
        id=attributes.get("id"),
        source=attributes.get("source"),
        type=attributes.get("type"),
        subject=attributes.get("subject"),
        structured=reading.structured,
        digest=sha256(raw.value or b"").hexdigest() if too_large else None,
        decoded=reading.decoded if len(reading.decoded or b"") <= room // 2 else left_out,
    )
