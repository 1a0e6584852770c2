"""Writes to a raw topic in memory, and refuses what a broker would."""

from collections.abc import Iterable
from threading import RLock

from lockgroove.kafka.sizes import OutputTooLargeError, SizeLimit, check_uncompressed
from lockgroove.simulation.deployment import Deployment
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import RawRecord


class MemorySender:
    def __init__(self, deployment: Deployment, lock: RLock, limit: int) -> None:
        self._deployment = deployment
        self._lock = lock
        self._limit = limit

    def send(self, topic: str, events: Iterable[Outgoing]) -> None:
        self.write(topic, list(events))

    def write(self, topic: str, events: list[Outgoing]) -> list[RawRecord]:
        check_uncompressed(topic, events)
        with self._lock:
            policy = self._deployment.policy
            wiring = policy.wiring(policy.topology.inputs().get(topic, ""))
            if not all(map(SizeLimit(wiring.max_bytes or self._limit).admits, events)):
                raise OutputTooLargeError(topic)
            return self._deployment.post_to(topic, events)
