"""Finds the consumer groups that read an adopted topic directly, and so bypass the guard."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from lockgroove.core.model.names import Names
from lockgroove.core.policy.topology import Topology
from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.groups import commits_of
from lockgroove.wire.records import Partition

_GROUPS_AT_ONCE = 16  # Reading a group's offsets takes a client of its own, which mostly waits.


class Sign(Enum):
    ASSIGNMENT = auto()
    OFFSETS = auto()
    OFFSETS_ON_BOTH = auto()
    """Offsets outlast a move, and Kafka does not say when each was committed."""


class Bypass(NamedTuple):
    group: str
    topic: str
    instead: list[str]
    """The topics that it should read."""
    sign: Sign


class Survey(NamedTuple):
    groups: list[str]
    """Every group that this principal can list, but for the stamp's."""
    bypasses: list[Bypass]
    unchecked: dict[str, list[str]]
    """The groups that could not be checked, by the reason."""
    listing_errors: list[str]
    """One for each broker whose groups are missing from `groups`."""


def survey_groups(cluster: Cluster, topology: Topology) -> Survey:
    listing = cluster.admin.list_consumer_groups(request_timeout=TIMEOUT).result()
    groups = sorted({one.group_id for one in listing.valid} - {Names(topology.name).stamp})
    survey = Survey(groups, [], {}, [one.str() for one in listing.errors or ()])
    if not groups:
        return survey
    guarded = _guarded_topics(topology)
    partitions = cluster.partitions(*set(guarded).union(*guarded.values()))
    answers = cluster.admin.describe_consumer_groups(groups, request_timeout=TIMEOUT)

    def examine(group: str) -> list[Bypass] | KafkaError:
        try:
            return _bypasses_by(cluster, answers[group].result(), guarded, partitions)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            return error

    with ThreadPoolExecutor(_GROUPS_AT_ONCE) as threads:
        for group, found in zip(groups, threads.map(examine, groups), strict=True):
            if isinstance(found, list):
                survey.bypasses.extend(found)
            elif found.code() != KafkaError.GROUP_ID_NOT_FOUND:
                survey.unchecked.setdefault(found.str(), []).append(group)
    return survey


def _guarded_topics(topology: Topology) -> dict[str, set[str]]:
    """For each adopted topic, those that its consumers should read instead."""
    guarded: dict[str, set[str]] = {}
    for wiring in topology.wirings.values():
        if wiring.topic:
            delivered = wiring.deliver_to or f"{topology.name}.delivered"
            guarded.setdefault(wiring.topic, set()).add(delivered)
    return guarded


def _bypasses_by(
    cluster: Cluster, group: Any, guarded: Mapping[str, set[str]], partitions: list[Partition]
) -> list[Bypass]:
    assignments = (member.assignment for member in group.members if member.assignment)
    assigned = {at.topic for assignment in assignments for at in assignment.topic_partitions}
    # With no assignment it is stopped, is between members, or assigns partitions by hand.
    read = assigned or {one.topic for one in commits_of(cluster, group.group_id, partitions)}

    def sign(topic: str) -> Sign:
        if assigned:
            return Sign.ASSIGNMENT
        return Sign.OFFSETS_ON_BOTH if guarded[topic] & read else Sign.OFFSETS

    return [
        Bypass(group.group_id, topic, sorted(guarded[topic]), sign(topic))
        for topic in sorted(read & guarded.keys())
    ]
