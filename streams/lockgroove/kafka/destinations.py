"""Keeps an eye on the topics that producers' own records are delivered to.

They belong to other teams, and may be deleted, locked or reconfigured at any time. A transaction
that writes to such a topic would fail as a whole, so the stages ask here first.
"""

import time
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation, ConfigResource, ResourceType

from lockgroove.core.model.durations import MINUTE
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.wire.destinations import Destination, Destinations

_ASK_EVERY = 1.0
_REQUEST_TIMEOUT = 5.0
_FOREVER = 1 << 63
_DENIED = "may not be written by the worker"
_TROUBLES = {
    KafkaError.UNKNOWN_TOPIC_OR_PART: "does not exist",
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _DENIED,
}
# Any other error concerns the transaction, and says nothing of the topic.
_REFUSALS = {
    *_TROUBLES,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.INVALID_MSG,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.POLICY_VIOLATION,
    KafkaError.RECORD_LIST_TOO_LARGE,
}


class _Topic(NamedTuple):
    id: str
    destination: Destination
    oldest: int = _FOREVER
    newest: int = _FOREVER
    """How many milliseconds a timestamp may lie before the broker's time, and after it."""


class LiveDestinations(Destinations):
    """Not for sharing between threads that run at once."""

    def __init__(self, cluster: Cluster, avoid_for: float = 0) -> None:
        """A topic that refuses a record is avoided for `avoid_for` seconds, or until it changes."""
        self._cluster = cluster
        self._avoid_for = avoid_for
        self._topics: dict[str, _Topic] = {}
        self._refusals: dict[str, tuple[Destination, float]] = {}
        self._highest_seen: dict[str, int] = {}
        self._question: _Question | None = None
        self._next_question = 0.0

    def describe(self, topic: str, partition: int = 0) -> Destination:
        if partition > self._highest_seen.get(topic, -1):
            self._highest_seen[topic] = partition
            known = self._topics.get(topic)
            if known is None or partition >= known.destination.partitions:
                self.refresh()
        refusal = self._refusals.get(topic)
        return refusal[0] if refusal else self._topics[topic].destination

    def identity(self, topic: str) -> tuple[str, int]:
        """It changes when the topic is recreated, or gets more partitions."""
        partitions = self.describe(topic).partitions
        return self._topics[topic].id, partitions

    def keeps_compression(self, topic: str) -> bool:
        """Whether its consumers get a batch compressed as the producer sent it."""
        return self._topics[topic].destination.compression == "producer"

    def acceptable_timestamp(self, topic: str, timestamp: int, now: int) -> int:
        """The timestamp, unless the topic would refuse the record for it."""
        _, _, oldest, newest = self._topics[topic]
        is_taken = timestamp == -1 or MINUTE - oldest <= timestamp - now <= newest
        return timestamp if is_taken else now

    def note(self, topic: str, error: KafkaError) -> None:
        """A record could not be written."""
        if error.code() in _REFUSALS and topic in self._topics:
            said = f"refused a record ({error.str()})"
            refused = self._topics[topic].destination._replace(trouble=said)
            self._refusals[topic] = refused, time.monotonic() + self._avoid_for

    def look_around(self) -> None:
        """Call it about once a second. It does not wait."""
        now = time.monotonic()
        self._refusals = {topic: one for topic, one in self._refusals.items() if one[1] > now}
        if self._question and self._question.is_answered:
            self._take(self._question)
        if self._topics and not self._question and now >= self._next_question:
            self._question = _Question(self._cluster, self._topics)
            self._next_question = now + _ASK_EVERY

    def refresh(self) -> None:
        deadline = time.monotonic() + 2 * TIMEOUT
        while self._highest_seen:
            self._take(_Question(self._cluster, self._highest_seen))
            if not (unknown := self._highest_seen.keys() - self._topics.keys()):
                return
            if time.monotonic() > deadline:
                raise LockgrooveError(f"Kafka does not answer a question about {min(unknown)}")
            time.sleep(0.1)

    def _take(self, question: "_Question") -> None:
        self._question = None
        for name, topic in question.result().items():
            if topic != self._topics.get(name):
                self._refusals.pop(name, None)
            self._topics[name] = topic


class _Question:
    def __init__(self, cluster: Cluster, topics: Collection[str]) -> None:
        self._counts = cluster.partition_counts() if cluster.is_mock else None
        self._names = list(topics)
        self._topics: dict[str, Any] = {}
        self._settings: dict[str, Any] = {}
        if self._counts is None:
            self._topics = cluster.admin.describe_topics(
                TopicCollection(self._names),
                include_authorized_operations=True,
                request_timeout=_REQUEST_TIMEOUT,
            )
            resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
            answers = cluster.admin.describe_configs(resources, request_timeout=_REQUEST_TIMEOUT)
            self._settings = {resource.name: answer for resource, answer in answers.items()}

    @property
    def is_answered(self) -> bool:
        return all(one.done() for one in (*self._topics.values(), *self._settings.values()))

    def result(self) -> dict[str, _Topic]:
        """A topic that Kafka could not tell of is left out."""
        if (counts := self._counts) is not None:
            return {name: _Topic("", Destination(counts.get(name, 0))) for name in self._names}
        found = {}
        for name, answer in self._topics.items():
            try:
                described = answer.result()
            except KafkaException as failure:
                if trouble := _TROUBLES.get(failure.args[0].code()):
                    found[name] = _Topic("", Destination(0, trouble, compression=""))
                continue
            settings = self._settings[name]
            entries = {} if settings.exception() else settings.result()
            found[name] = _topic(described, {k: v.value for k, v in entries.items() if v.value})
        return found


def _topic(described: Any, settings: Mapping[str, str]) -> _Topic:
    allowed, limit = described.authorized_operations, settings.get("max.message.bytes")
    trouble = _DENIED if allowed and AclOperation.WRITE not in allowed else None
    if any(partition.leader is None for partition in described.partitions):
        trouble = "has a partition with no leader"
    destination = Destination(
        len(described.partitions),
        trouble,
        int(limit) if limit else None,
        settings.get("compression.type", "producer"),
    )
    either = settings.get("message.timestamp.difference.max.ms", _FOREVER)  # before Kafka 3.6
    before, after = (
        min(int(settings.get(f"message.timestamp.{side}.max.ms", _FOREVER)), int(either))
        for side in ("before", "after")
    )
    return _Topic(str(described.topic_id), destination, before, after)
