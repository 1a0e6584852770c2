"""Creates a deployment's topics, and checks the ones that are there."""

import time
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ConfigSource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from lockgroove.core.model.durations import DAY
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topics, Topology
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.wire.reading import MESSAGE_LIMIT, SMALLEST_LIMIT

TUNING = ("segment.bytes", "segment.ms", "delete.retention.ms", "compression.type")
"""Topic settings that only make things faster or smaller. Managed clusters may forbid them."""

_ASSUMED_LIMIT = 1_000_000  # for a broker that does not show max.message.bytes
_REFUSED_SETTING = (
    KafkaError.INVALID_CONFIG,
    KafkaError.POLICY_VIOLATION,
    KafkaError.INVALID_REQUEST,
)
_DENIED = (KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.CLUSTER_AUTHORIZATION_FAILED)

log = structlog.get_logger()


class TopicPlan(NamedTuple):
    name: str
    partitions: int
    config: dict[str, str]
    holds_state: bool = False
    """Whether the deployment's memory is in it, so that its partitions are fixed and an empty one
    cannot take its place."""
    is_on_demand: bool = False
    """Whether it is first created when a topology needs it, which may be after the founding."""
    replication_factor: int | None = None
    """For when the topology sets none."""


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
    for_delivery = [
        TopicPlan(name, count, config, holds_state=True, is_on_demand=True)
        for name, config in (
            (names.outbox, kept),
            (names.changelog("deliver"), compacted),
            (names.receipts, kept),
        )
        if topology.needs_outbox
    ]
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
        *for_delivery,
        TopicPlan(names.inputs, 1, compacted),
        TopicPlan(names.alarms, 1, kept),
        TopicPlan(names.recovery, 1, kept),
        TopicPlan(names.permits, count, kept),
        TopicPlan(names.halts, 1, kept),
        TopicPlan(names.releases, 1, kept),
        TopicPlan(names.grants, 1, roomy | raw),
        *(
            TopicPlan(topology.backfill_topic(name), 1, roomy | raw)
            if wiring.topic
            else TopicPlan(topic, count, raw | _size_limit(wiring.max_bytes))
            for name, wiring in topology.wirings.items()
            for topic in topology.raw_topics(name)
        ),
    ]


def _size_limit(max_bytes: int | None) -> dict[str, str]:
    return {"max.message.bytes": str(max_bytes)} if max_bytes else {}


def ensure_topics(cluster: Cluster, topology: Topology, *, founded: bool) -> int:
    """Create what is missing and check the rest. Returns the largest record that all can take."""
    existing = cluster.partition_counts()
    require_adopted_topics(topology, existing)
    create_topics(cluster, missing_topics(topology, existing, founded=founded), topology.topics)
    return MESSAGE_LIMIT if cluster.is_mock else check_topics(cluster, topology)


def ensure_topics_to_start(cluster: Cluster, topology: Topology) -> int:
    """`ensure_topics` for a worker of a founded deployment, which one input must not stop."""
    missing = missing_topics(topology, cluster.partition_counts(), founded=True)
    inputs = topology.inputs()
    create_topics(cluster, [one for one in missing if one.name not in inputs], topology.topics)
    troubles = []
    try:
        create_topics(cluster, [one for one in missing if one.name in inputs], topology.topics)
    except LockgrooveError as error:
        troubles.append(str(error))
    limit = MESSAGE_LIMIT if cluster.is_mock else check_own_topics(cluster, topology)
    for trouble in (*troubles, *input_troubles(cluster, topology)):
        log.warning("starting in spite of a problem with an input topic", problem=trouble)
    return limit


def missing_topics(
    topology: Topology, existing: Container[str], *, founded: bool
) -> list[TopicPlan]:
    missing = [topic for topic in plan(topology) if topic.name not in existing]
    lost = [topic.name for topic in missing if topic.holds_state and not topic.is_on_demand]
    if founded and lost:
        raise LockgrooveError(
            f"Kafka no longer has {', '.join(lost)}, and recreating an empty topic would reset "
            "counters. To start over, give the topology a new `name`"
        )
    return missing


def check_topics(cluster: Cluster, topology: Topology) -> int:
    limit = check_own_topics(cluster, topology)
    for trouble in input_troubles(cluster, topology):
        raise LockgrooveError(trouble)
    return limit


def check_own_topics(cluster: Cluster, topology: Topology) -> int:
    """Check the topics that exist and are no wiring's input. Returns the largest record."""
    counts, inputs = cluster.partition_counts(), topology.inputs()
    plans = [one for one in plan(topology) if one.name in counts and one.name not in inputs]
    for topic in plans:
        if topic.holds_state and counts[topic.name] != topic.partitions:
            raise LockgrooveError(
                f"{topic.name} has {counts[topic.name]} partitions and must have "
                f"{topic.partitions}. The count cannot change, because lineage tokens and state "
                "refer to partition numbers"
            )
    settings, hidden = visible_settings(cluster, [topic.name for topic in plans])
    for trouble in (*hidden.values(), *_wrong_cleanup(plans, settings)):
        raise LockgrooveError(trouble)
    return _largest_record(Names(topology.name), settings)


def input_troubles(cluster: Cluster, topology: Topology) -> Iterator[str]:
    """What is wrong with the topics that wirings write to. Each sentence has its fix."""
    existing = cluster.partition_counts()
    yield from _missing_adopted(topology, existing)
    if cluster.is_mock:
        return
    settings, hidden = visible_settings(cluster, [t for t in topology.inputs() if t in existing])
    yield from hidden.values()
    yield from _wrong_cleanup(plan(topology), settings)
    for name in compacted_inputs(topology, settings):
        log.warning(
            "the topic is compacted, so a record can be replaced before it gets a verdict",
            topic=name,
            fix="set min.compaction.lag.ms",
        )
    for name in untimed_inputs(topology, settings):
        log.warning(
            "the topic does not use LogAppendTime, so rate limits will treat a backlog as a burst",
            topic=name,
        )


def compacted_inputs(topology: Topology, settings: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The adopted topics that may be compacted at once. A reader cannot tell what was removed."""
    return [
        topic
        for topic in topology.adopted_topics()
        if "compact" in (shown := settings.get(topic, {})).get("cleanup.policy", "")
        and shown.get("min.compaction.lag.ms", "0") == "0"
    ]


def untimed_inputs(topology: Topology, settings: Mapping[str, Mapping[str, str]]) -> list[str]:
    """The inputs with a rate limit whose records are known not to carry the broker's time."""
    return [
        topic
        for topic, wirings in topology.writers().items()
        if (topology.has_rate or any(topology.wirings[one].subject_limit for one in wirings))
        and settings.get(topic, {}).get("message.timestamp.type") not in (None, "LogAppendTime")
    ]


def require_adopted_topics(topology: Topology, existing: Container[str]) -> None:
    for trouble in _missing_adopted(topology, existing):
        raise LockgrooveError(trouble)


def _missing_adopted(topology: Topology, existing: Container[str]) -> Iterator[str]:
    for name, wiring in topology.wirings.items():
        if wiring.topic and wiring.topic not in existing:
            yield (
                f"wirings.{name}.topic: Kafka has no topic {wiring.topic}, or hides it from this "
                "principal; create it, add the ACLs that `lockgroove acls` prints, or remove the "
                f"key to have {topology.name}.raw.{name} created"
            )


def set_retention(cluster: Cluster, topology: Topology) -> None:
    """Give `journal_retention` to the topics that follow it."""
    kept = {topic.name: topic.config.get("retention.ms") for topic in plan(topology)}
    alter_topics(cluster, "retention.ms", {name: one for name, one in kept.items() if one})


def set_size_limits(cluster: Cluster, old: Topology, new: Topology) -> None:
    alter_topics(cluster, "max.message.bytes", changed_size_limits(old, new))


def changed_size_limits(old: Topology, new: Topology) -> dict[str, str | None]:
    """Each change of `max_bytes`. A topic without one goes back to the broker's default."""
    return {
        topic: str(wiring.max_bytes) if wiring.max_bytes else None
        for name, wiring in new.wirings.items()
        for topic in new.raw_topics(name)
        if not wiring.topic
        and wiring.max_bytes != (old.wirings[name].max_bytes if name in old.wirings else None)
    }


def alter_topics(cluster: Cluster, setting: str, values: Mapping[str, str | None]) -> None:
    def change(value: str | None) -> ConfigEntry:
        operation = AlterConfigOpType.SET if value else AlterConfigOpType.DELETE
        return ConfigEntry(setting, value, incremental_operation=operation)

    resources = [
        ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[change(value)])
        for topic, value in values.items()
    ]
    answers = cluster.admin.incremental_alter_configs(resources) if resources else {}
    for resource, answer in answers.items():
        try:
            answer.result(TIMEOUT)
        except KafkaException as failure:
            # Where an administrator has made the change already, we need no right to make it.
            if _already_has(cluster, resource.name, setting, values[resource.name]):
                continue
            raise LockgrooveError(
                f"cannot change {setting} of {resource.name}: {_said(failure.args[0])}. Have it "
                f"set to {values[resource.name] or 'the default'}, and apply again"
            ) from None


def _already_has(cluster: Cluster, topic: str, setting: str, value: str | None) -> bool:
    ((_, answer),) = _describe(cluster, [topic])
    entry = None if answer.exception() else answer.result().get(setting)
    if entry is None:
        return False
    return bool(entry.value == value) if value else not _is_own(entry)


def _is_own(entry: ConfigEntry) -> bool:
    return bool(ConfigSource(entry.source) == ConfigSource.DYNAMIC_TOPIC_CONFIG)


def topic_settings(cluster: Cluster, topics: list[str]) -> dict[str, dict[str, str]]:
    """A broker may leave out any setting, so read the result with `get`."""
    return {topic: _shown(answer.result()) for topic, answer in _describe(cluster, topics)}


def visible_settings(
    cluster: Cluster, topics: list[str], *, own_only: bool = False
) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """The settings of the topics that can be described, and the reason for each other topic.

    With `own_only`, the broker's defaults are left out.
    """
    settings, hidden = {}, {}
    for topic, answer in _describe(cluster, topics):
        try:
            entries = answer.result().items()
            settings[topic] = _shown({k: v for k, v in entries if not own_only or _is_own(v)})
        except KafkaException as failure:
            error = failure.args[0]
            fix = "Add the ACLs that `lockgroove acls` prints" if error.code() in _DENIED else ""
            hidden[topic] = (
                f"cannot read the settings of {topic}: {_said(error)}. "
                f"{fix or 'Check that the topic exists and that its brokers are up'}"
            )
    return settings, hidden


def _shown(entries: Mapping[str, ConfigEntry]) -> dict[str, str]:
    return {name: entry.value for name, entry in entries.items() if entry.value is not None}


def _describe(cluster: Cluster, topics: list[str]) -> list[tuple[str, Any]]:
    resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
    answers = cluster.admin.describe_configs(resources, request_timeout=TIMEOUT) if topics else {}
    return [(resource.name, answer) for resource, answer in answers.items()]


def replication_settings(how: Topics) -> dict[str, str]:
    return {"min.insync.replicas": str(how.min_insync_replicas)} if how.min_insync_replicas else {}


def create_topics(cluster: Cluster, topics: list[TopicPlan], how: Topics) -> None:
    if not topics:
        return
    if cluster.is_mock:
        creator = cluster.producer(allow_auto_create_topics=True)
        for topic in topics:
            creator.list_topics(topic.name, timeout=TIMEOUT)
        return
    pending = topics
    while pending:
        failures = _try_to_create(cluster, pending, how)
        pending = [_plainer(one, failures[one.name]) for one in pending if one.name in failures]
        if pending:
            log.warning(
                "the broker refused optional topic settings; trying again without them",
                topics=[one.name for one in pending],
                refusal=failures[pending[0].name].str(),
            )
    _wait_for_leaders(cluster, [topic.name for topic in topics])


def _try_to_create(cluster: Cluster, topics: list[TopicPlan], how: Topics) -> dict[str, KafkaError]:
    wanted = [
        NewTopic(
            one.name,
            one.partitions,
            how.replication_factor or one.replication_factor or -1,
            config=one.config | replication_settings(how),
        )
        for one in topics
    ]
    failures = {}
    for name, answer in cluster.admin.create_topics(wanted, request_timeout=TIMEOUT).items():
        try:
            answer.result()
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                failures[name] = failure.args[0]
    return failures


def _plainer(topic: TopicPlan, error: KafkaError) -> TopicPlan:
    """The topic with fewer optional settings. Raises if that cannot help."""
    said = f"cannot create {topic.name}: {_said(error)}"
    if error.code() in _DENIED:
        raise LockgrooveError(
            f"{said}. Add the ACLs that `lockgroove acls` prints, or have an administrator create "
            "the topics that `lockgroove topics` lists"
        )
    if error.code() not in _REFUSED_SETTING:
        raise LockgrooveError(said)
    config = {name: value for name, value in topic.config.items() if name not in TUNING}
    # Our own size limit is the last to go. The worker keeps to whatever limit the topic gets.
    if config == topic.config and config.get("max.message.bytes") == str(MESSAGE_LIMIT):
        del config["max.message.bytes"]
    if config == topic.config:
        raise LockgrooveError(
            f"{said}. Change `[topics]`, `journal_retention` or `max_bytes` in the topology to "
            "what the cluster allows, or create the topics that `lockgroove topics` lists"
        )
    return topic._replace(config=config)


def _said(error: KafkaError) -> str:
    return error.str().rstrip(".")


def _wait_for_leaders(cluster: Cluster, topics: list[str]) -> None:
    deadline = time.monotonic() + 2 * TIMEOUT
    while time.monotonic() < deadline:
        if cluster.partition_counts().keys() >= set(topics):
            cluster.end_offsets(cluster.partitions(*topics))
            return
        time.sleep(0.1)
    raise LockgrooveError("the topics were created, but the cluster does not list them yet")


def _wrong_cleanup(
    plans: list[TopicPlan], settings: Mapping[str, Mapping[str, str]]
) -> Iterator[str]:
    for topic in plans:
        needed = topic.config["cleanup.policy"]
        actual = settings.get(topic.name, {}).get("cleanup.policy", needed)
        if actual.lower() != needed:
            yield (
                f"{topic.name} has cleanup.policy={actual}, which would lose records; "
                f"set it to {needed}"
            )


def _largest_record(names: Names, settings: Mapping[str, Mapping[str, str]]) -> int:
    carriers = [names.journal, names.joins, names.recovery, *map(names.of, Ruling)]
    others = [names.signals, names.alarms, *map(names.changelog, ("join", "judge", "watch"))]
    others += (name for name in (names.permits, names.halts) if name in settings)
    carriers += (name for name in (names.outbox, names.receipts) if name in settings)
    limits = {
        name: int(settings.get(name, {}).get("max.message.bytes", _ASSUMED_LIMIT))
        for name in (*carriers, *others)
    }
    for name, limit in limits.items():
        if limit < SMALLEST_LIMIT:
            raise LockgrooveError(
                f"{name} has max.message.bytes={limit}; raise it to {SMALLEST_LIMIT} or more"
            )
    return min(MESSAGE_LIMIT, *(limits[name] for name in carriers))
