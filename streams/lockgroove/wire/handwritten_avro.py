"""Avro written out by hand, for the three shapes that nearly every event has.

fastavro walks the schema for each value, which takes three times as long. These give the same
bytes for version 1 of the schemas, and a test holds them to fastavro's. Any other shape, such as a
refusal or a fault, gets None here and goes through fastavro.
"""

from functools import lru_cache

from lockgroove.core.model.journal import Stamp, Ticket
from lockgroove.core.model.verdict import Verdict
from lockgroove.wire.records import Header, Record

_NULL = b"\x00"
"""Also 0, false, "", an empty array, and the first branch of a union."""
_SOME = b"\x02"

# Avro's integers are zigzag varints: twice the number, seven bits a byte, low bits first.
_LAST_14 = [bytes((n,) if n < 128 else (n & 127 | 128, n >> 7)) for n in range(1 << 14)]
_MORE_14 = [bytes((n & 127 | 128, n >> 7 | 128)) for n in range(1 << 14)]
_SMALL = _LAST_14[::2]
_SOME_OF = [_SOME + size for size in _SMALL]


def _long(number: int) -> bytes:
    if 0 <= number < 8192:
        return _SMALL[number]
    bits, encoded = number << 1 ^ number >> 63, b""
    while bits >= 16384:
        encoded += _MORE_14[bits & 16383]
        bits >>= 14
    return encoded + _LAST_14[bits]


_recurring = lru_cache(maxsize=1024)(_long)
"""For times and limits, which many records of one batch share."""


def _bytes(value: bytes) -> bytes:
    size = len(value)
    return (_SMALL[size] if size < 8192 else _long(size)) + value


def _optional(value: bytes | None) -> bytes:
    if value is None:
        return _NULL
    size = len(value)
    return (_SOME_OF[size] if size < 8192 else _SOME + _long(size)) + value


@lru_cache(maxsize=4096)
def _name(text: str) -> bytes:
    """For text that recurs, and is short."""
    return _bytes(text.encode())


def write_record(record: Record) -> bytes:
    parts = [
        _name(record.topic),
        _long(record.partition),
        _long(record.offset),
        _optional(record.key),
        _optional(record.value),
    ]
    if headers := record.headers:
        parts.append(_long(len(headers)))
        for header in headers:
            name, value = header.name, header.value
            if value is not None and len(name) < 64 and len(value) < 8192:
                parts += (_name(name), _SOME_OF[len(value)], value)
            else:
                parts += (_bytes(name.encode()), _optional(value))
    parts.append(_NULL)
    for text in (record.id, record.source, record.type, record.subject):
        parts.append(_NULL if text is None else _optional(text.encode()))
    parts += (
        b"\x01" if record.structured else _NULL,
        _NULL if record.digest is None else _optional(record.digest.encode()),
        _NULL if record.decoded is None else _optional(record.decoded),
    )
    return b"".join(parts)


def read_record(value: bytes) -> Record:
    """What `write_record` wrote, or fastavro, which also puts an array in one block."""
    topic, at = _read_bytes(value, 0)
    (partition, offset), at = _read_longs(value, at, 2)
    key, at = _read_optional(value, at)
    payload, at = _read_optional(value, at)
    (count,), at = _read_longs(value, at, 1)
    headers = []
    for _ in range(count):
        end = at + 1 + (value[at] >> 1)
        if value[at] < 128 and value[end] and value[end + 1] < 128:  # Both are short.
            name, at = value[at + 1 : end], end + 2 + (value[end + 1] >> 1)
            headers.append(Header(name.decode(), value[end + 2 : at]))
        else:
            name, at = _read_bytes(value, at)
            held, at = _read_optional(value, at)
            headers.append(Header(name.decode(), held))
    at += count > 0  # the array's end
    texts = []
    for _ in range(4):
        text, at = _read_optional(value, at)
        texts.append(None if text is None else text.decode())
    digest, after = _read_optional(value, at + 1)
    return Record(
        topic=topic.decode(),
        partition=partition,
        offset=offset,
        key=key,
        value=payload,
        headers=headers,
        id=texts[0],
        source=texts[1],
        type=texts[2],
        subject=texts[3],
        structured=value[at] == 1,
        digest=None if digest is None else digest.decode(),
        decoded=_read_optional(value, after)[0],
    )


def _read_bytes(value: bytes, at: int) -> tuple[bytes, int]:
    if value[at] < 128:
        size, at = value[at] >> 1, at + 1
    else:
        (size,), at = _read_longs(value, at, 1)
    return value[at : at + size], at + size


def _read_optional(value: bytes, at: int) -> tuple[bytes | None, int]:
    return _read_bytes(value, at + 1) if value[at] else (None, at + 1)


def write_stamp(stamp: Stamp) -> bytes | None:
    """With its branch of the journal's union."""
    unusual = stamp.fault or stamp.token_fault or stamp.via or stamp.through or stamp.expects
    newer = stamp.links or stamp.size or stamp.account or stamp.report
    if unusual or newer or stamp.detail or stamp.bad_report:
        return None
    cause = stamp.cause
    ticket = _NULL
    if cause:
        numbers = map(_long, (cause.home, cause.root, cause.event, cause.depth))
        ticket = b"".join((_SOME, *numbers, _recurring(cause.issued)))
    return b"".join(
        (
            _NULL,
            _name(stamp.wiring),
            _name(stamp.type),
            _recurring(stamp.time),
            _long(stamp.policy),
            _bytes(stamp.fingerprint),
            _bytes(stamp.key),
            _bytes(stamp.subject),
            _bytes(stamp.identity),
            ticket,
            _NO_FAULTS,
            _name(stamp.spent_tokens),
            _name(stamp.spent_cost),
            _NO_EXTRAS,
        )
    )


_NO_FAULTS = _NULL * 3  # fault, detail, token_fault
_NO_EXTRAS = _NULL * 4  # bad_report, via, through, expects


def read_stamp(value: bytes, at: int) -> tuple[Stamp, int] | None:
    """What `write_stamp` wrote at `at`, and where it ends."""
    try:
        if value[at] or value[at + 1] > 127:
            return None
        end = at + 2 + (value[at + 1] >> 1)
        wiring = value[at + 2 : end].decode()
        if value[end] > 127:
            return None
        at = end + 1 + (value[end] >> 1)
        type = value[end + 1 : at].decode()
        (time, policy), at = _read_longs(value, at, 2)
        hashes = []
        for _ in range(4):
            end = at + 1 + (value[at] >> 1)
            hashes.append(value[at + 1 : end])
            at = end
        cause, at = None, at + 1
        if value[at - 1]:
            numbers, at = _read_longs(value, at, 5)
            cause = Ticket(*numbers)
        if not value.startswith(_NO_FAULTS, at) or value[at + 3] > 127:
            return None
        end = at + 4 + (value[at + 3] >> 1)
        tokens = value[at + 4 : end].decode()
        at = end + 1 + (value[end] >> 1)
        if value[end] > 127 or not value.startswith(_NO_EXTRAS, at):
            return None
        stamp = Stamp(
            wiring=wiring,
            type=type,
            time=time,
            policy=policy,
            fingerprint=hashes[0],
            key=hashes[1],
            subject=hashes[2],
            identity=hashes[3],
            cause=cause,
            spent_tokens=tokens,
            spent_cost=value[end + 1 : at].decode(),
        )
    except (IndexError, UnicodeDecodeError):
        return None
    return stamp, at + len(_NO_EXTRAS)


def _read_longs(value: bytes, at: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        bits = shift = 0
        while (byte := value[at]) > 127:
            bits |= (byte & 127) << shift
            shift += 7
            at += 1
        bits |= byte << shift
        at += 1
        numbers.append(bits >> 1 ^ -(bits & 1))
    return numbers, at


def write_delivery(verdict: Verdict, token: str | None) -> bytes | None:
    """All that stands before the record, for an event that was delivered with nothing to remark."""
    left, spent = verdict.left, verdict.spent
    remarked = verdict.reason or verdict.repeats_event or verdict.not_before or verdict.via
    if remarked or verdict.released_from or verdict.grant or left is None or token is None:
        return None
    parts = (
        _bytes(verdict.event.encode()),
        _DELIVERED,
        _name(verdict.wiring),
        _name(verdict.owner),
        _bytes(verdict.root.encode()),
        _NULL if verdict.cause is None else _optional(verdict.cause.encode()),
        _long(verdict.depth),
        _recurring(verdict.time),
        _bytes(verdict.fingerprint.encode()),
        _NO_REMARKS,
        _SOME
        + b"".join(map(_name, (spent.tokens, spent.cost, spent.total_tokens, spent.total_cost)))
        if spent
        else _NULL,
        _SOME,
        _long(left.depth),
        _recurring(left.events),
        _NULL if left.tokens is None else _SOME + _name(left.tokens),
        _NULL if left.cost is None else _SOME + _name(left.cost),
        _NULL,  # evidence
        _optional(token.encode()),
    )
    return b"".join(parts)


_DELIVERED = _bytes(b"delivered") + _NULL * 2  # verdict, reason, detail
_NO_REMARKS = _NULL * 10  # from waived_by to via
