"""Chooses the journal partition of a new lineage."""

from xxhash import xxh3_64_intdigest

from lockgroove.core.model.journal import Stamp
from lockgroove.core.policy.topology import Wiring
from lockgroove.wire.records import RawRecord, Record


def spread(raw: RawRecord, settings: Wiring, record: Record, stamp: Stamp, subject: bytes) -> int:
    """A number, to be taken modulo the count of partitions."""
    if stamp.account:
        return int.from_bytes(stamp.account)
    if settings.subject_limit is not None and record.subject is not None:
        return xxh3_64_intdigest(subject)
    if settings.keeps_order and (raw.key or not record.id):
        # One home keeps their order for nothing. A resend has the same key, so it meets them.
        return xxh3_64_intdigest(raw.topic.encode()) + raw.partition
    return xxh3_64_intdigest(_routing(raw, record))


def _routing(raw: RawRecord, record: Record) -> bytes:
    if raw.key:
        return raw.key
    if record.subject:
        return record.subject.encode()
    if record.id:
        return f"{record.source or ''} {record.id}".encode()
    # With nothing to tell them apart, one raw partition's records stay together and in order.
    return f"{raw.topic} {raw.partition}".encode()
