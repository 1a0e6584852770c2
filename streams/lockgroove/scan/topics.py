"""Which topics a user's names and patterns stand for, and which of their offsets to read."""

import fnmatch
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.names import Names
from lockgroove.kafka.cluster import Cluster
from lockgroove.kafka.messages import wall_clock
from lockgroove.text.display import suggestion
from lockgroove.wire.records import Partition

GUARDED = ".guarded"
"""Ends the name of a drafted `deliver_to` topic."""

_NAME = re.compile(r"[\w.-]+")
_GLOB = re.compile(r"[\w.*?\[\]!-]+")
# Brokers', registries', Connect's and Kafka Streams' own. The last two hold copies of records.
_INTERNAL = re.compile(r"_.*|connect-(configs|offsets|status)|.*-(changelog|repartition)")

Offsets = dict[Partition, int]


class Selection(NamedTuple):
    topics: list[str]
    left_out: list[str]
    """Internal topics that only a pattern named."""


class OffsetRange(NamedTuple):
    starts: Offsets
    ends: Offsets
    is_cut: bool
    """Whether the limit left older records out."""
    held_back: list[str]
    """The topics that go on past an open transaction."""

    @property
    def size(self) -> int:
        return _count(self.starts, self.ends)


def select(wanted: Sequence[str], existing: Collection[str]) -> Selection:
    matched = {topic: None for text in wanted for topic in _matches(text, existing)}
    journalled = (
        Names(one.removesuffix(".journal")) for one in existing if one.endswith(".journal")
    )
    deployments = [names for names in journalled if names.control in existing]
    ours = {one for names in deployments for one in names.own_topics()}
    backfills = tuple(names.of("backfill.") for names in deployments)
    copies = {topic + GUARDED for topic in matched} | {
        one for one in matched if one.startswith(backfills)
    }
    left_out = [
        topic
        for topic in matched
        if topic not in wanted and (topic in ours or topic in copies or _INTERNAL.fullmatch(topic))
    ]
    if len(left_out) == len(matched):
        raise LockgrooveError(
            f"only internal topics match, such as {left_out[0]}; to scan one, give its whole name"
        )
    return Selection(sorted(matched.keys() - left_out), sorted(left_out))


def extent(cluster: Cluster, topics: Sequence[str], since: int | None, most: int) -> OffsetRange:
    """The newest `most` offsets. They start at one time, as a cycle needs all of its topics."""
    partitions = cluster.partitions(*topics)
    # What an open transaction holds back would only make the scan wait.
    written, ends = cluster.end_offsets(partitions), cluster.stable_offsets(partitions)
    held_back = sorted({at[0] for at, end in written.items() if end > ends[at]})
    starts = (
        cluster.offsets_since(partitions, since) if since else cluster.start_offsets(partitions)
    )
    if _count(starts, ends) <= most:
        return OffsetRange(starts, ends, is_cut=False, held_back=held_back)
    early, late = since or 0, wall_clock()
    while late - early > 1 and _count(starts, ends) > most * 1.01:
        middle = (early + late) // 2
        later = cluster.offsets_since(partitions, middle)
        if _count(later, ends) >= most:
            early, starts = middle, later
        else:
            late = middle
    return OffsetRange(_newest(starts, ends, most), ends, is_cut=True, held_back=held_back)


def _matches(text: str, existing: Collection[str]) -> list[str]:
    if text in existing:
        return [text]
    if _NAME.fullmatch(text):
        fix = suggestion(text, existing) if existing else ""
        raise LockgrooveError(
            f"there is no topic {text}, or this principal may not read it"
            + (f"; {fix}" if fix.endswith("?") else "")
        )
    try:
        pattern = re.compile(fnmatch.translate(text) if _GLOB.fullmatch(text) else text)
    except re.error as error:
        raise LockgrooveError(f"{text} is not a valid regular expression: {error}") from None
    # Kafka's clients take `^orders` for every topic that starts so.
    fits = pattern.match if text.startswith("^") else pattern.fullmatch
    if found := list(filter(fits, existing)):
        return found
    raise LockgrooveError(
        f"no topic that this principal may read matches {text}; write a name, a pattern such as "
        "'orders.*', or a regular expression that starts with ^"
    )


def _count(starts: Offsets, ends: Offsets) -> int:
    return sum(max(ends[at] - start, 0) for at, start in starts.items())


def _newest(starts: Offsets, ends: Offsets, most: int) -> Offsets:
    """The same share of each partition."""
    whole, newest = _count(starts, ends), {}
    for at, start in starts.items():
        size = max(ends[at] - start, 0)
        kept = size * most // whole if size else 0
        newest[at], whole, most = ends[at] - kept, whole - size, most - kept
    return newest
