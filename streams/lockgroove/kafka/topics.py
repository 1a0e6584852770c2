"""Creates a deployment's topics, and checks the ones that are there."""

import time
from collections.abc import Container, Mapping
from typing import NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewTopic

from lockgroove.core.model.durations import DAY
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topics, Topology
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.wire.stamp import ENVELOPE_ROOM, MESSAGE_LIMIT

log = structlog.get_logger()


class TopicPlan(NamedTuple):
    name: str
    partitions: int
    config: dict[str, str]
    holds_state: bool = False
    """Whether the deployment's memory is in it, so that its partitions are fixed and an empty one
    cannot take its place."""


def plan(topology: Topology) -> list[TopicPlan]:
    names, count = Names(topology.name), topology.partitions
    roomy = {"cleanup.policy": "delete", "max.message.bytes": str(MESSAGE_LIMIT)}
    kept = roomy | {"retention.ms": str(topology.journal_retention)}
    compacted = roomy | {
        "cleanup.policy": "compact",
        "delete.retention.ms": str(DAY),
        # Only closed segments are compacted, and a restore reads all that is not.
        "segment.bytes": str(128 << 20),
    }
    raw = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}
    return [
        TopicPlan(names.control, 1, compacted, holds_state=True),
        TopicPlan(names.journal, count, kept, holds_state=True),
        TopicPlan(names.changelog("judge"), count, compacted, holds_state=True),
        TopicPlan(names.joins, count, kept, holds_state=True),
        TopicPlan(names.changelog("join"), count, compacted, holds_state=True),
        TopicPlan(names.signals, 1, kept, holds_state=True),
        TopicPlan(names.changelog("watch"), 1, compacted, holds_state=True),
        TopicPlan(names.positions, 1, compacted, holds_state=True),
        *(TopicPlan(names.of(ruling), count, kept) for ruling in Ruling),
        TopicPlan(names.inputs, 1, compacted),
        TopicPlan(names.alarms, 1, kept),
        TopicPlan(names.recovery, 1, kept),
        TopicPlan(names.grants, 1, roomy | raw),
        *(
            TopicPlan(topology.backfill_topic(name), 1, roomy | raw)
            if wiring.topic
            else TopicPlan(topology.raw_topic(name), count, raw | _size_limit(wiring.max_bytes))
            for name, wiring in topology.wirings.items()
        ),
    ]


def _size_limit(max_bytes: int | None) -> dict[str, str]:
    return {"max.message.bytes": str(max_bytes)} if max_bytes else {}


def ensure_topics(cluster: Cluster, topology: Topology, *, founded: bool) -> int:
    """Create what is missing and check the rest. Returns the largest record that all can take."""
    plans, existing = plan(topology), cluster.partition_counts()
    require_adopted_topics(topology, existing)
    missing = [topic for topic in plans if topic.name not in existing]
    if founded and (lost := [topic.name for topic in missing if topic.holds_state]):
        raise LockgrooveError(
            f"Kafka no longer has {', '.join(lost)}, and recreating an empty topic would reset "
            "counters. To start over, give the topology a new `name`"
        )
    create_topics(cluster, missing, topology.topics)
    return MESSAGE_LIMIT if cluster.is_mock else check_topics(cluster, topology)


def check_topics(cluster: Cluster, topology: Topology) -> int:
    plans, counts = plan(topology), cluster.partition_counts()
    for topic in plans:
        if topic.holds_state and counts[topic.name] != topic.partitions:
            raise LockgrooveError(
                f"{topic.name} has {counts[topic.name]} partitions and must have "
                f"{topic.partitions}. The count cannot change, because lineage tokens and state "
                "refer to partition numbers"
            )
    return _check_settings(cluster, topology, plans)


def require_adopted_topics(topology: Topology, existing: Container[str]) -> None:
    for name, wiring in topology.wirings.items():
        if wiring.topic and wiring.topic not in existing:
            raise LockgrooveError(
                f"wirings.{name}.topic: Kafka has no topic {wiring.topic}; create it, or remove "
                f"the key to have {topology.name}.raw.{name} created"
            )


def set_retention(cluster: Cluster, topology: Topology) -> None:
    """Give `journal_retention` to the topics that follow it."""
    kept = {topic.name: topic.config.get("retention.ms") for topic in plan(topology)}
    alter_topics(cluster, "retention.ms", {name: one for name, one in kept.items() if one})


def set_size_limits(cluster: Cluster, old: Topology, new: Topology) -> None:
    """Follow each change of `max_bytes`. A topic without one goes back to the broker's default."""
    limits = {
        new.raw_topic(name): str(wiring.max_bytes) if wiring.max_bytes else None
        for name, wiring in new.wirings.items()
        if not wiring.topic
        and wiring.max_bytes != (old.wirings[name].max_bytes if name in old.wirings else None)
    }
    alter_topics(cluster, "max.message.bytes", limits)


def alter_topics(cluster: Cluster, setting: str, values: Mapping[str, str | None]) -> None:
    def change(value: str | None) -> ConfigEntry:
        operation = AlterConfigOpType.SET if value else AlterConfigOpType.DELETE
        return ConfigEntry(setting, value, incremental_operation=operation)

    resources = [
        ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[change(value)])
        for topic, value in values.items()
    ]
    for answer in cluster.admin.incremental_alter_configs(resources).values() if values else ():
        answer.result(TIMEOUT)


def topic_settings(cluster: Cluster, topics: list[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
    answers = cluster.admin.describe_configs(resources, request_timeout=TIMEOUT)
    return {
        resource.name: {name: entry.value for name, entry in answer.result().items()}
        for resource, answer in answers.items()
    }


def create_topics(cluster: Cluster, topics: list[TopicPlan], how: Topics) -> None:
    if not topics:
        return
    if cluster.is_mock:
        creator = cluster.producer(allow_auto_create_topics=True)
        for topic in topics:
            creator.list_topics(topic.name, timeout=TIMEOUT)
        return
    in_sync = (
        {"min.insync.replicas": str(how.min_insync_replicas)} if how.min_insync_replicas else {}
    )
    wanted = [
        NewTopic(
            one.name, one.partitions, how.replication_factor or -1, config=one.config | in_sync
        )
        for one in topics
    ]
    for name, answer in cluster.admin.create_topics(wanted, request_timeout=TIMEOUT).items():
        try:
            answer.result()
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise LockgrooveError(f"cannot create {name}: {failure.args[0].str()}") from None
    _wait_for_leaders(cluster, [topic.name for topic in topics])


def _wait_for_leaders(cluster: Cluster, topics: list[str]) -> None:
    deadline = time.monotonic() + 2 * TIMEOUT
    while time.monotonic() < deadline:
        if cluster.partition_counts().keys() >= set(topics):
            cluster.end_offsets(cluster.partitions(*topics))
            return
        time.sleep(0.1)
    raise LockgrooveError("the topics were created, but the cluster does not list them yet")


def _check_settings(cluster: Cluster, topology: Topology, plans: list[TopicPlan]) -> int:
    raw = {topology.raw_topic(name): wiring for name, wiring in topology.wirings.items()}
    settings = topic_settings(cluster, list({*raw, *(topic.name for topic in plans)}))
    for topic in plans:
        actual, needed = settings[topic.name]["cleanup.policy"], topic.config["cleanup.policy"]
        if actual != needed:
            raise LockgrooveError(
                f"{topic.name} has cleanup.policy={actual}, which would lose records; "
                f"set it to {needed}"
            )
    for name, wiring in raw.items():
        windowed = wiring.subject_limit or topology.budget.rate
        if windowed and settings[name]["message.timestamp.type"] != "LogAppendTime":
            log.warning(
                "the topic does not use LogAppendTime, so rate limits will treat a backlog as a "
                "burst",
                topic=name,
            )
    names = Names(topology.name)
    carriers = [names.journal, names.joins, names.recovery, *map(names.of, Ruling)]
    limit, tightest = min((int(settings[name]["max.message.bytes"]), name) for name in carriers)
    if limit < 2 * ENVELOPE_ROOM:
        raise LockgrooveError(
            f"{tightest} has max.message.bytes={limit}; raise it to {2 * ENVELOPE_ROOM} or more"
        )
    return min(limit, MESSAGE_LIMIT)
