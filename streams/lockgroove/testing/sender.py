"""Writes to a raw topic in memory, and refuses what a broker would."""

from collections.abc import Iterable
from threading import RLock

import lz4.frame

from lockgroove.kafka.sender import OutputTooLargeError
from lockgroove.simulation.deployment import Deployment
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import RawRecord
from lockgroove.wire.stamp import MESSAGE_LIMIT

BROKER_DEFAULT_LIMIT = 1_048_588
"""Kafka's default `max.message.bytes`, which raw topics are created with."""

_BATCH_HEADER = 61
_RECORD_LENGTHS = 12
_HEADER_LENGTHS = 2


class MemorySender:
    def __init__(self, deployment: Deployment, lock: RLock, limit: int) -> None:
        self._deployment = deployment
        self._lock = lock
        self._limit = limit

    def send(self, topic: str, events: Iterable[Outgoing]) -> None:
        self.write(topic, list(events))

    def write(self, topic: str, events: list[Outgoing]) -> list[RawRecord]:
        if any(len(event.value or b"") > MESSAGE_LIMIT for event in events):
            raise OutputTooLargeError(topic)
        fitting = list(filter(self._fits, events))
        with self._lock:
            written = self._deployment.post_to(topic, fitting)
        if len(fitting) < len(events):
            raise OutputTooLargeError(topic)
        return written

    def _fits(self, event: Outgoing) -> bool:
        """A broker measures a record as it arrives, which is after the runtime's LZ4."""
        headers = (
            bytes(_HEADER_LENGTHS) + name.encode() + (value or b"") for name, value in event.headers
        )
        record = b"".join((bytes(_RECORD_LENGTHS), event.key or b"", event.value or b"", *headers))
        room = self._limit - _BATCH_HEADER
        return len(record) <= room or len(lz4.frame.compress(record, block_linked=False)) <= room
