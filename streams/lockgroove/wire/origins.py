"""What delivery needs to know of a raw record, and no verdict depends on.

It goes from the stamp to the judge stage as the first header of the journal record, as JSON.
"""

import msgspec
from msgspec import Struct

from lockgroove.core.ordering.numbering import Serial
from lockgroove.wire.avro import FormatError
from lockgroove.wire.records import Headers

ORIGIN_HEADER = "lockgroove-origin"


class Origin(Struct, frozen=True, array_like=True, gc=False):
    partition: int
    timestamp: int | None
    serial: Serial | None = None


_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Origin).decode


def with_origin(origin: Origin, headers: Headers | None) -> Headers:
    return [(ORIGIN_HEADER, _encode(origin)), *(headers or ())]


def split_origin(headers: Headers) -> tuple[Origin | None, Headers]:
    if not headers or headers[0][0] != ORIGIN_HEADER:
        return None, headers
    try:
        return _decode(headers[0][1] or b""), headers[1:]
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise FormatError(f"the header {ORIGIN_HEADER} is damaged") from None
