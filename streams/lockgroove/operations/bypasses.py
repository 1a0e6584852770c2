"""Finds the consumer groups that read an adopted topic directly, and so bypass the guard."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from confluent_kafka import KafkaException, TopicPartition

from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.groups import commits_of
from lockgroove.wire.records import Partition

_MOST_IDLE_GROUPS = 200  # Each takes a client of its own.


class Bypass(NamedTuple):
    group: str
    topic: str
    instead: list[str]
    """The topics that it should read."""
    is_running: bool


def visible_groups(cluster: Cluster, topology: Topology) -> list[str]:
    """Other people's groups, as far as this principal may describe them."""
    listed = cluster.admin.list_consumer_groups(request_timeout=TIMEOUT).result().valid
    names = Names(topology.name)
    return sorted(one.group_id for one in listed if one.group_id != names.stamp)


def find_bypasses(cluster: Cluster, topology: Topology, groups: list[str]) -> Iterator[Bypass]:
    guarded: dict[str, set[str]] = {}
    for wiring in topology.wirings.values():
        if wiring.topic:
            delivered = wiring.deliver_to or f"{topology.name}.delivered"
            guarded.setdefault(wiring.topic, set()).add(delivered)
    partitions = cluster.partitions(*set(guarded).union(*guarded.values()))
    answers = (
        cluster.admin.describe_consumer_groups(groups, request_timeout=TIMEOUT) if groups else {}
    )
    idle = 0
    for group, answer in sorted(answers.items()):
        members = [] if answer.exception() else answer.result().members
        read = {one.topic for member in members for one in _assigned(member)}
        if not members and (idle := idle + 1) <= _MOST_IDLE_GROUPS:
            # It assigns partitions by hand, or is stopped. Old offsets outlast a move.
            read = _committed_topics(cluster, group, partitions)
            read -= {topic for topic, instead in guarded.items() if instead & read}
        for topic in sorted(read & guarded.keys()):
            yield Bypass(group, topic, sorted(guarded[topic]), bool(members))


def _assigned(member: Any) -> list[TopicPartition]:
    return list(member.assignment.topic_partitions) if member.assignment else []


def _committed_topics(cluster: Cluster, group: str, partitions: list[Partition]) -> set[str]:
    try:
        return {one.topic for one in commits_of(cluster, group, partitions)}
    except KafkaException:
        return set()
