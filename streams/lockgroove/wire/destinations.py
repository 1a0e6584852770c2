"""The topics that producers' own records are delivered to, as far as the stages need to know."""

import zlib
from typing import NamedTuple

import lz4.frame

from lockgroove.wire.records import RawRecord

HEADERS_ROOM = 16 << 10
"""What delivery may add to a record on a `deliver_to` topic."""


class Destination(NamedTuple):
    partitions: int
    """0 if the topic is missing."""
    trouble: str | None = None
    """Why nothing can be written to it now."""
    max_bytes: int | None = None
    compression: str = "producer"
    """Its `compression.type`."""

    def admits(self, raw: RawRecord) -> bool:
        if self.max_bytes is None:
            return True
        parts = [raw.key or b"", raw.value or b""]
        parts += (b"%b......%b" % (name.encode(), one or b"") for name, one in raw.headers or ())
        room = self.max_bytes - HEADERS_ROOM
        if sum(map(len, parts)) <= room:
            return True
        # The broker measures a batch as we send it, and again if it compresses it anew.
        content = b"".join(parts)
        sizes = [len(zlib.compress(content, 1))]
        if self.compression != "producer":
            sizes.append(len(lz4.frame.compress(content, block_linked=False)))
        return self.compression != "uncompressed" and max(sizes) <= room


class Destinations:
    """Topics in memory, which take anything. The worker has a subclass that asks Kafka."""

    def describe(self, topic: str, partition: int = 0) -> Destination:
        """`partition` is one that the topic is known to have, however new it is."""
        return Destination(1)
