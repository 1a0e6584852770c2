"""How a delivered event reaches its topic: at once, or by way of the outbox.

A record of the outbox is the record to deliver, with a slip as its first header. A slip with no
topic only takes up a number, for a record that was refused or has been delivered already.
"""

from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from lockgroove.core.judge.state import State
from lockgroove.core.ordering.numbering import Serial
from lockgroove.wire.avro import FormatError
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.records import ANY_PARTITION, Headers, Output, RawRecord

SLIP_HEADER = "lockgroove-slip"


class Slip(Struct, frozen=True, array_like=True, gc=False):
    topic: str | None = None
    source: str | None = None
    """The raw topic whose partition numbers to keep, if the counts match."""
    partition: int = 0
    timestamp: int = 0
    serial: Serial | None = None


class Delivery(NamedTuple):
    slip: Slip
    key: bytes | None = None
    value: bytes | None = None
    headers: Headers | None = None

    def addressed(self, destinations: Destinations) -> Output:
        slip, key, value, headers = self
        assert slip.topic, "only a record with a topic is sent"
        sources = destinations.describe(slip.source, slip.partition) if slip.source else None
        count = destinations.describe(slip.topic).partitions
        keeps_number = sources is not None and sources.partitions == count > slip.partition
        by_key = key is not None and not keeps_number
        partition = ANY_PARTITION if by_key else slip.partition % max(count, 1)
        return Output(slip.topic, value, key, partition, headers, slip.timestamp)


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Slip).decode


def read_delivery(raw: RawRecord) -> Delivery:
    (name, slip), *headers = raw.headers or [("", None)]
    try:
        return Delivery(_decode(slip if slip and name == SLIP_HEADER else b""), *raw[4:6], headers)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise FormatError(
            f"this release cannot read offset {raw.offset} of {raw.topic} partition "
            f"{raw.partition}: either a newer release wrote it, or something other than "
            "Lockgroove did"
        ) from None


class Outbox:
    def __init__(self, topic: str, destinations: Destinations) -> None:
        self._topic = topic
        self._destinations = destinations

    def send(
        self, delivery: Delivery | None, serial: Serial | None, state: State, *, is_page: bool
    ) -> list[Output]:
        """`delivery` is None for a record that has a number, and was not delivered."""
        topic = delivery.slip.topic if delivery else None
        is_blocked = bool(topic and self._destinations.describe(topic).trouble)
        is_in_line = serial is not None and serial.in_line and not _has_left_line(serial, state)
        outputs = []
        if delivery and not is_blocked and (serial is None or is_in_line or is_page):
            outputs.append(delivery.addressed(self._destinations))
            delivery = None
        if delivery or (serial and not is_in_line):
            outputs.append(self.hold(delivery, serial, state))
        return outputs

    def hold(self, delivery: Delivery | None, serial: Serial | None, state: State) -> Output:
        """The outbox's record. Every later record of the stream must then go the same way."""
        if serial and serial.in_line:
            if _has_left_line(serial, state):
                serial = replace(serial, in_line=False)
            else:
                state.store.put(_line_key(serial), b"\x01")
        slip, key, value, headers = delivery or Delivery(Slip())
        stream = serial.stream if serial else slip.topic or ""
        partition = xxh3_64_intdigest(stream.encode()) % state.policy.topology.partitions
        first = SLIP_HEADER, _encode(replace(slip, serial=serial))
        return Output(self._topic, value, key, partition, [first, *(headers or ())])


def _has_left_line(serial: Serial, state: State) -> bool:
    return state.store.get(_line_key(serial)) is not None


def _line_key(serial: Serial) -> bytes:
    return b"o" + serial.stream.encode()
