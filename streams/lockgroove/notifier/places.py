"""Where in the alarms each owner's group is, or will start.

An owner that gets a table of its own goes on from where `*` has got to. That would skip its alarms
if `*` could run ahead of a table that has no place yet, so each is given one before any is served.
"""

from collections.abc import Iterable
from contextlib import closing

import structlog
from confluent_kafka import KafkaException, TopicPartition

from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.groups import commits_of
from lockgroove.notifier.audience import Audience
from lockgroove.notifier.bookmark import Bookmark

log = structlog.get_logger()


def places_of(cluster: Cluster, audience: Audience) -> list[TopicPartition]:
    """For each partition of the alarms, with a bookmark as its metadata."""
    own, first = _own_and_first(cluster, audience)
    return own + first


def mark_first_places(cluster: Cluster, audiences: Iterable[Audience]) -> None:
    for audience in audiences:
        if audience.former_group and (first := _own_and_first(cluster, audience)[1]):
            try:
                with closing(cluster.consumer(audience.group)) as consumer:
                    consumer.commit(offsets=first, asynchronous=False)
            except KafkaException as failure:  # It starts from the oldest alarm, and loses none.
                why = failure.args[0].str()
                log.warning("cannot record where an owner starts", owner=audience.owner, why=why)


def _own_and_first(
    cluster: Cluster, audience: Audience
) -> tuple[list[TopicPartition], list[TopicPartition]]:
    """The group's commits, and where it starts in the partitions that have none."""
    partitions = cluster.partitions(audience.names.alarms)
    # In this order, so that another notifier that is starting has marked the owner's place by then.
    former = commits_of(cluster, audience.former_group, partitions) if audience.former_group else []
    own = commits_of(cluster, audience.group, partitions)
    new = set(partitions) - {(one.topic, one.partition) for one in own}
    first = {at: TopicPartition(*at, start) for at, start in cluster.start_offsets(new).items()}
    for one in former:
        # A release that wrote no bookmark marked no places either.
        if (at := (one.topic, one.partition)) in new and one.metadata:
            owed = Bookmark(set_aside=Bookmark.decode(one.metadata).set_aside)
            first[at] = TopicPartition(*at, one.offset, owed.encode())
    return own, list(first.values())
