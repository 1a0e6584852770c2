"""Reads an owner's alarms back from Kafka, outside the notifier's groups."""

from collections.abc import Iterator
from typing import NamedTuple

from lockgroove.core.model.alarm import Alarm
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import offset_of
from lockgroove.kafka.reader import Reader
from lockgroove.notifier.audience import Audience
from lockgroove.notifier.bookmark import Bookmark, EndpointTrouble
from lockgroove.notifier.places import places_of
from lockgroove.notifier.schedule import Letter
from lockgroove.wire.envelopes import ALARMS
from lockgroove.wire.records import Partition


class Unposted(NamedTuple):
    owner: str
    trouble: EndpointTrouble | None
    set_aside: list[Letter]
    waiting: int
    oldest_waiting: Alarm | None


def unposted(cluster: Cluster, audience: Audience) -> Unposted:
    """As of the notifier's last commit. It needs no webhook's address or secret."""
    trouble, waiting, oldest = None, 0, None
    letters: list[Letter] = []
    for commit in places_of(cluster, audience):
        at, bookmark = (commit.topic, commit.partition), Bookmark.decode(commit.metadata)
        trouble = trouble or bookmark.trouble
        letters += set_aside(cluster, audience, at, bookmark)
        for letter in _letters(cluster, audience, at, commit.offset):
            waiting, oldest = waiting + 1, oldest or letter.alarm
    return Unposted(audience.owner, trouble, letters, waiting, oldest)


def asked_to_wait_until(cluster: Cluster, audience: Audience, address_hash: str) -> int:
    """When the last Retry-After that the notifier got from this address ends."""
    troubles = (Bookmark.decode(one.metadata).trouble for one in places_of(cluster, audience))
    return max((t.not_before for t in troubles if t and t.address_hash == address_hash), default=0)


def set_aside(
    cluster: Cluster, audience: Audience, at: Partition, bookmark: Bookmark
) -> Iterator[Letter]:
    """Less those that Kafka has deleted."""
    if runs := bookmark.set_aside:
        for letter in _letters(cluster, audience, at, runs[0][0], runs[-1][1] + 1):
            if (why := bookmark.why_set_aside(letter.offset)) is not None:
                letter.why = why
                yield letter


def between(cluster: Cluster, audience: Audience, since: int, until: int | None) -> list[Alarm]:
    """By each alarm's own time, which is the `timestamp` that is posted."""
    alarms = (
        letter.alarm
        for at in cluster.partitions(audience.names.alarms)
        for letter in _letters(cluster, audience, at, 0)
    )
    return [a for a in alarms if since <= a.last_time and (until is None or a.last_time <= until)]


def _letters(
    cluster: Cluster, audience: Audience, at: Partition, start: int, end: int | None = None
) -> Iterator[Letter]:
    start, last = max(start, cluster.start_offsets([at])[at]), cluster.end_offsets([at])[at]
    with Reader(cluster, audience.names.readers) as reader:
        for message in reader.read({at: start}, {at: min(end or last, last)}):
            if audience.gets(alarm := ALARMS.decode(message.value())):
                yield Letter(offset_of(message), alarm)
