"""Which topics and groups are a deployment's own.

A prefix proves nothing: `acme.orders` may be an adopted topic, and `acme.eu.journal` another
deployment's. So a name counts only if it follows from one of the deployment's policies.
"""

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import PolicyChange
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.reader import Reader
from lockgroove.notifier.audience import is_audience_group
from lockgroove.wire.controls import ControlLog

_OTHER_GROUPS = ("join", "deliver", "watch", "rehearsal", "doctor")
"""The suffixes of those that `Names` does not have."""
_PATIENCE = 10.0


@dataclass
class Holdings:
    """What one deployment has named, in any of its policies."""

    names: Names
    topics: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)
    loop_topics: set[str] = field(default_factory=set)
    """Those of `topics` that hold the state of standing loops and cooldowns."""
    borrowed: dict[str, str] = field(default_factory=dict)
    """Other people's topics, each with the key that names it: `topic` or `deliver_to`."""

    def add_policy(self, document: str) -> None:
        """It is read as plain JSON, so that a policy of any release counts."""
        names = self.names
        for name, wiring in json.loads(document)["wirings"].items():
            had = [*wiring.get("renamed_from", ()), name]
            first = had[0]
            self.groups |= {names.handler_group(first), names.hook_group(first)}
            self.groups.add(names.of(f"release.{first}"))
            if wiring.get("topic"):
                self.topics.add(names.of(f"backfill.{name}"))
            else:
                self.topics.update(names.of(f"raw.{one}") for one in had)
            if wiring.get("cooldown") or wiring.get("max_attempts"):
                self.add_loop(first)
        self.add_borrowed(document)

    def add_borrowed(self, document: str) -> None:
        wirings: dict[str, Any] = json.loads(document)["wirings"]
        for key in ("topic", "deliver_to"):
            self.borrowed |= {one[key]: key for one in wirings.values() if one.get(key)}

    def add_loop(self, name: str) -> None:
        self.topics.add(self.names.loop(name))
        self.loop_topics.add(self.names.loop(name))

    def has_group(self, group: str) -> bool:
        """The owners that a notifier served are in no policy, so its groups go by their shape."""
        return group in self.groups or is_audience_group(self.names, group)


def holdings_of(controls: Controls, reader: Reader) -> Holdings:
    found = _named_by(controls.names, controls.policies)
    for message in reader.read_topic(controls.names.loop_keys):
        found.add_loop((message.key() or b"").decode(errors="replace").rpartition("/")[0])
    return found


def holdings_of_others(cluster: Cluster, names: Names) -> tuple[list[Holdings], dict[str, str]]:
    """Of each other deployment that this principal sees, and why some could not be read whole."""
    topics = cluster.partition_counts()
    alike = (Names(one.removesuffix(".control")) for one in topics if one.endswith(".control"))
    logs = {
        one.control: ControlLog(one)
        for one in alike
        if one != names and one.changelog("judge") in topics
    }
    failures = _read_controls(cluster, names.readers, logs) if logs else {}
    unread = sorted(failures.keys() & cluster.partition_counts().keys())  # It may have just ended.
    others = [_named_by(one.names, one.policies) for one in logs.values()]
    return others, {logs[topic].names.prefix: failures[topic] for topic in unread}


def _named_by(names: Names, policies: list[PolicyChange]) -> Holdings:
    groups = {names.stamp, names.judge, names.readers, *map(names.of, _OTHER_GROUPS)}
    found = Holdings(names, names.own_topics(), groups)
    found.loop_topics |= {names.loop_keys, names.loop_log}
    for change in policies:
        found.add_policy(change.document)
    return found


def _read_controls(cluster: Cluster, group: str, logs: Mapping[str, ControlLog]) -> dict[str, str]:
    """Returns why each topic was not read to its end. One that is away holds up no other."""
    pending, failed = set(logs), {}
    with closing(
        cluster.consumer(group, enable_partition_eof=True, fetch_wait_max_ms=10)
    ) as client:
        client.incremental_assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in logs])
        while pending and (message := client.poll(_PATIENCE)) is not None:
            topic, error = message.topic() or "", message.error()
            if topic not in pending:
                continue
            try:
                if error is None:
                    logs[topic].take(message.value())
                    continue
                if error.code() != KafkaError._PARTITION_EOF:
                    failed[topic] = error.str().rstrip(".")
            except LockgrooveError:
                failed[topic] = "a format that this release does not know"
            pending.remove(topic)
            client.incremental_unassign([TopicPartition(topic, 0)])
    return failed | dict.fromkeys(pending, "no answer from Kafka")
