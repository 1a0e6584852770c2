"""Which topics one handler reads, and where it starts in each."""

import time
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import structlog
from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AclOperation

from lockgroove.core.fingerprint.patterns import name_matches
from lockgroove.core.model.enums import Ruling
from lockgroove.core.policy.documents import compile_handler_policy
from lockgroove.kafka.cluster import TIMEOUT
from lockgroove.kafka.control import Controls
from lockgroove.runtime.handler import Handler
from lockgroove.wire.records import Partition

_RETRY_EVERY = 3.0

log = structlog.get_logger()


class Subscription:
    def __init__(self, handler: Handler, controls: Controls) -> None:
        self._handler, self._controls = handler, controls
        self._delivered = controls.names.of(Ruling.DELIVERED)
        self.topics: set[str] = set()
        self._joined_at = 0
        self._patterns_since: dict[str, int] = {}
        self.since = lru_cache(maxsize=4096)(self._since)
        self._policies_read = 0
        self._wanted = {self._delivered}
        """Also the topics of earlier policies, which may hold events still to be handled."""
        self._keeps_timestamps = False
        self._lacking: set[str] = set()
        self._next_try = 0.0

    def follow(self) -> bool:
        """Returns whether `topics` has changed."""
        controls, before = self._controls, self.topics
        is_due = self._lacking and time.monotonic() >= self._next_try
        if self._policies_read == len(controls.policies) and not is_due:
            return False
        self._read_policies()
        if self._wanted == {self._delivered}:
            self.topics = set(self._wanted)
            return self.topics != before
        self.topics = before | self._readable(self._wanted - before)
        needed = self._handler.topics(controls.handler_policy(self._handler.wiring))
        for topic in sorted(needed - self.topics - self._lacking):
            log.error(
                "cannot read a topic with events for this handler; will keep trying",
                wiring=self._handler.wiring,
                topic=topic,
                fix="set `consumes` on the wiring, and add the ACLs that `lockgroove acls` prints",
            )
        self._lacking, self._next_try = needed - self.topics, time.monotonic() + _RETRY_EVERY
        return self.topics != before

    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Kafka cannot find a time among producers' timestamps, so read those from the start."""
        timed = [
            at for at in partitions if self._joined_at and not self._has_producers_times(at[0])
        ]
        cluster = self._controls.cluster
        starts = cluster.start_offsets(partitions)
        return starts | cluster.offsets_since(timed, self._joined_at) if timed else starts

    def _has_producers_times(self, topic: str) -> bool:
        return topic != self._delivered or self._keeps_timestamps

    def _since(self, type: str) -> int:
        """A wiring gets what was delivered since it began to consume the type, and no history."""
        times = self._patterns_since.items()
        return min((at for pattern, at in times if name_matches(pattern, type)), default=0)

    def _read_policies(self) -> None:
        wiring = self._handler.wiring
        names = self._controls.handler_policy(wiring).topology.names_of(wiring)
        for change in self._controls.policies[self._policies_read :]:
            policy = compile_handler_policy(change.document, None)
            self._keeps_timestamps |= policy.topology.delivered_format == "passthrough"
            then = next((name for name in names if name in policy.topology.wirings), None)
            if then is None:
                continue
            handler = replace(self._handler, wiring=then)
            at = change.time if change.number > 1 else 0
            if not self._patterns_since:
                self._joined_at = at
            for pattern in handler.patterns(policy):
                self._patterns_since.setdefault(pattern, at)
            self._wanted |= handler.topics(policy)
        self._policies_read = len(self._controls.policies)
        self.since.cache_clear()

    def _readable(self, topics: set[str]) -> set[str]:
        cluster, found = self._controls.cluster, set()
        if cluster.is_mock or not topics:
            return topics
        answers = cluster.admin.describe_topics(
            TopicCollection(list(topics)),
            include_authorized_operations=True,
            request_timeout=TIMEOUT,
        )
        for topic, answer in answers.items():
            try:
                allowed = answer.result().authorized_operations
            except KafkaException:
                continue
            if not allowed or AclOperation.READ in allowed:
                found.add(topic)
        return found
