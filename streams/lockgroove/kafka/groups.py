"""Who is in a consumer group, and how far it has read."""

import string
from collections.abc import Collection
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, TopicPartition

from lockgroove.kafka.cluster import TIMEOUT, Cluster
from lockgroove.kafka.control import Controls
from lockgroove.kafka.policies import read_positions
from lockgroove.wire.records import Partition


class GroupMember(NamedTuple):
    host: str
    client_id: str
    partitions: int


def members_of(cluster: Cluster, groups: Collection[str]) -> dict[str, list[GroupMember]]:
    """A group that does not exist is left out."""
    if not groups:
        return {}
    found = {}
    answers = cluster.admin.describe_consumer_groups(list(groups), request_timeout=TIMEOUT)
    for group, answer in answers.items():
        try:
            described = answer.result()
        except KafkaException as failure:
            if failure.args[0].code() == KafkaError.GROUP_ID_NOT_FOUND:
                continue
            raise
        if described.state != ConsumerGroupState.DEAD:
            found[group] = sorted(
                GroupMember(
                    one.host.lstrip("/"),
                    one.client_id,
                    len(one.assignment.topic_partitions) if one.assignment else 0,
                )
                for one in described.members
            )
    return found


def handler_groups(controls: Controls) -> dict[str, str]:
    """By wiring. One that was renamed keeps the group of its first name."""
    topology = controls.policy.topology
    return {
        name: controls.names.handler_group(topology.first_name(name))
        for name, wiring in topology.wirings.items()
        if wiring.kind == "handler"
    }


def commits_of(
    cluster: Cluster, group: str, partitions: Collection[Partition]
) -> list[TopicPartition]:
    """With their metadata. Unlike `Cluster.committed`, it keeps no client for the group."""
    if not partitions:
        return []
    if not group or group[0] in string.whitespace:
        # A client's settings are trimmed, so it would read another group, or abort the process.
        why = "librdkafka cannot name a group that starts with white space"
        raise KafkaException(KafkaError(KafkaError._INVALID_ARG, why))
    with closing(cluster.consumer(group, isolation_level="read_uncommitted")) as onlooker:
        found = onlooker.committed([TopicPartition(*at) for at in partitions], timeout=TIMEOUT)
    return [one for one in found if one.offset >= 0]


def stamped_positions(
    controls: Controls, raw: Collection[Partition], *, trusts_group: bool = False
) -> dict[Partition, int]:
    """How far each raw partition has been read, for those that ever were.

    With `trusts_group`, the positions topic, which can be long, is read only if the group's offsets
    cannot be the whole truth.
    """
    cluster, names = controls.cluster, controls.names
    committed = cluster.committed(names.stamp, raw)
    readopted = controls.readopted_topics()
    if trusts_group and all(at in committed and at[0] not in readopted for at in raw):
        return committed
    recorded = read_positions(cluster, names, "stamped")
    return {
        at: max(recorded.get(at, 0), committed.get(at, 0))
        for at in raw
        if at in recorded or at in committed
    }
