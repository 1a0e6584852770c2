"""Creates each `deliver_to` topic like its source, and checks one that is there already."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import structlog

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.topics import TopicPlan, create_topics, visible_settings
from lockgroove.wire.destinations import HEADERS_ROOM
from lockgroove.wire.reading import MESSAGE_LIMIT

_COPIED = (
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
    "min.cleanable.dirty.ratio",
    "segment.bytes",
    "segment.ms",
    "min.insync.replicas",
    "message.timestamp.after.max.ms",
)
_OURS = {
    "compression.type": "gzip",  # Stock kafkajs reads nothing else.
    "message.timestamp.type": "CreateTime",
    "max.message.bytes": str(MESSAGE_LIMIT),
}
_SMALLEST_LIMIT = 160 << 10  # The producer's batches take up to 128 KiB.

log = structlog.get_logger()


class Flaw(NamedTuple):
    is_fatal: bool
    problem: str
    fix: str


def plan_destination(topology: Topology, topic: str, cluster: Cluster | None = None) -> TopicPlan:
    """Like its first wiring's raw topic. Without a cluster, that one's settings are not known."""
    source = topology.raw_topic(topology.destinations()[topic][0])
    found = cluster.metadata().topics.get(source) if cluster else None
    if cluster is None or found is None or not found.partitions or cluster.is_mock:
        return TopicPlan(topic, topology.partitions, {"cleanup.policy": "delete"} | _OURS)
    # What the source has by default, the new topic has too. A managed cluster may forbid the rest.
    own = visible_settings(cluster, [source], own_only=True)[0].get(source, {})
    config = {name: own[name] for name in _COPIED if name in own} | _OURS
    copies = len(found.partitions[0].replicas)
    return TopicPlan(topic, len(found.partitions), config, replication_factor=copies)


def ensure_destinations(cluster: Cluster, topology: Topology, in_use: Collection[str] = ()) -> None:
    """`in_use` are those that the policy in force delivers to."""
    existing = cluster.partition_counts() if topology.needs_outbox else {}
    missing = [topic for topic in topology.destinations() if topic not in existing]
    plans = [plan_destination(topology, topic, cluster) for topic in missing]
    for flaw in () if cluster.is_mock else destination_flaws(cluster, topology, plans):
        if flaw.is_fatal:
            raise LockgrooveError(f"{flaw.problem}; {flaw.fix}")
        log.warning(flaw.problem, fix=flaw.fix)
    create_topics(cluster, plans, topology.topics)
    for topic in (one for one in missing if one in in_use):
        log.warning("a `deliver_to` topic was gone, and has been created again, empty", topic=topic)


def destination_flaws(
    cluster: Cluster, topology: Topology, planned: list[TopicPlan] | None = None
) -> Iterator[Flaw]:
    """Of the topics that exist, and of those that are `planned`."""
    pairs = {
        (topology.raw_topic(wiring), topic)
        for topic, wirings in topology.destinations().items()
        for wiring in wirings
    }
    counts = cluster.partition_counts() if pairs else {}
    present = sorted({topic for pair in pairs for topic in pair if topic in counts})
    settings, _ = visible_settings(cluster, present)
    for plan in planned or ():
        counts[plan.name], settings[plan.name] = plan.partitions, plan.config
    for source, topic in sorted(pairs):
        if topic not in counts:
            fix = "run `lockgroove apply`, or add the ACLs that `lockgroove acls` prints"
            yield Flaw(True, f"{topic} is missing or hidden, so its events wait", fix)
        elif source in counts:
            yield from _flaws(source, topic, counts, settings)


def _flaws(
    source: str, topic: str, counts: Mapping[str, int], settings: Mapping[str, Mapping[str, str]]
) -> Iterator[Flaw]:
    theirs, ours = settings.get(source, {}), settings.get(topic, {})
    if "compact" in ours.get("cleanup.policy", "") and "compact" not in theirs.get(
        "cleanup.policy", "compact"
    ):
        said = f"{topic} is compacted and {source} is not, so it would drop or refuse records"
        yield Flaw(True, said, "set cleanup.policy=delete, or deliver to another topic")
    limit = int(ours.get("max.message.bytes", MESSAGE_LIMIT))
    needed = min(int(theirs.get("max.message.bytes", 0)) + HEADERS_ROOM, MESSAGE_LIMIT)
    if limit < max(needed, _SMALLEST_LIMIT):
        said = f"{topic} has max.message.bytes={limit}, too little for the largest records"
        yield Flaw(limit < _SMALLEST_LIMIT, f"{said} of {source}", f"raise it to {MESSAGE_LIMIT}")
    if counts[source] != counts[topic]:
        said = (
            f"{topic} has {counts[topic]} partitions and {source} has {counts[source]}, so "
            "records are placed by key and do not keep their partition numbers"
        )
        yield Flaw(False, said, "give both the same count")
    if ours.get("message.timestamp.type") == "LogAppendTime":
        said = f"{topic} replaces the timestamps of {source}"
        yield Flaw(False, said, "set message.timestamp.type=CreateTime")
