"""How many records wait for each stage of the workers and for each handler, and since when."""

from collections.abc import Collection, Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message

from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.kafka.census import Census
from lockgroove.kafka.control import Controls
from lockgroove.kafka.groups import commits_of, handler_groups, stamped_positions
from lockgroove.kafka.messages import partition_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.records import Partition

FAR_BEHIND = 100_000
"""Records."""

_HANDLERS_AT_ONCE = 8
_OFFSETS_FOR_A_HANDLER = 1000


class StageLag(NamedTuple):
    stage: str
    """Or a handler's wiring."""
    records: int
    is_exact: bool
    oldest: int | None
    """When the oldest of them was written, of those whose time is not a producer's."""
    by_topic: dict[str, int]


def stage_topics(controls: Controls) -> dict[str, list[str]]:
    """Each stage, which is also the suffix of its group, and the topics that it reads."""
    names = controls.names
    return {
        "stamp": [*controls.policy.topology.inputs(), names.grants],
        "join": [names.joins],
        "judge": [names.journal],
        "deliver": [names.outbox],
        "watch": [names.signals],
    }


def measure_lag(
    controls: Controls,
    reader: Reader,
    partitions: Collection[Partition],
    unreadable: Container[Partition] = (),
) -> list[StageLag]:
    """Of the stages that read any of `partitions`, each of which must have a leader."""
    cluster, lags = controls.cluster, []
    for stage, topics in stage_topics(controls).items():
        wanted = set(topics)
        if not (own := [at for at in partitions if at[0] in wanted]):
            continue
        # The ends come first, so that what arrives and is read meanwhile does not count.
        ends = cluster.stable_offsets(own)
        written = [at for at in own if ends[at]]
        if stage == "stamp":
            done = stamped_positions(controls, written, trusts_group=True)
        else:
            done = cluster.committed(controls.names.of(stage), written)
        starts = cluster.start_offsets(at for at in written if done.get(at, 0) < ends[at])
        spans = {at: range(max(start, done.get(at, 0)), ends[at]) for at, start in starts.items()}
        lags.append(_measure(stage, reader, spans, unreadable))
    return lags


def measure_handler_lag(
    controls: Controls, reader: Reader, partitions: Collection[Partition], wirings: Sequence[str]
) -> list[StageLag]:
    """The delivered events, of any type, from the oldest that each handler has not finished.

    A Python handler commits an offset for each partition as soon as it has it.
    """
    cluster, names, groups = controls.cluster, controls.names, handler_groups(controls)
    topics = {names.of(Ruling.DELIVERED), *controls.policy.topology.destinations()}
    own = [at for at in partitions if at[0] in topics and wirings]
    ends, starts = cluster.stable_offsets(own), cluster.start_offsets(own)

    def spans_of(wiring: str) -> dict[Partition, range]:
        commits = commits_of(cluster, groups[wiring], own)
        done = {(one.topic, one.partition): one.offset for one in commits}
        return {at: range(max(offset, starts[at]), ends[at]) for at, offset in done.items()}

    with ThreadPoolExecutor(_HANDLERS_AT_ONCE) as threads:
        found = list(threads.map(spans_of, wirings))
    lags = []
    for wiring, spans in zip(wirings, found, strict=True):
        # There may be hundreds of handlers, so one that is far behind is counted by its offsets.
        is_far = sum(map(len, spans.values())) > _OFFSETS_FOR_A_HANDLER
        lags.append(_measure(wiring, reader, spans, spans if is_far else (), is_timed=False))
    return lags


def _measure(
    stage: str,
    reader: Reader,
    spans: Mapping[Partition, range],
    unread: Container[Partition],
    *,
    is_timed: bool = True,
) -> StageLag:
    """The partitions in `unread` are counted by their offsets."""
    readable = {at: span for at, span in spans.items() if span and at not in unread}
    try:
        counts, is_exact = Census(reader, lambda one: partition_of(one)[0]).count(readable)
        waiting = {at: span for at, span in readable.items() if is_timed and at[0] in counts}
        starts = {at: span.start for at, span in waiting.items()}
        heads = reader.heads(starts, {at: span.stop for at, span in waiting.items()}, 10)
        oldest = min(filter(None, (_written(stage, one) for one in heads)), default=None)
    except LockgrooveError:  # A batch that cannot be read, and that no worker has met yet.
        counts, is_exact, oldest, readable = {}, True, None, {}
    for at, span in spans.items():
        if span and at not in readable:
            counts[at[0]], is_exact = counts.get(at[0], 0) + len(span), False
    return StageLag(stage, sum(counts.values()), is_exact, oldest, counts)


def _written(stage: str, message: Message) -> int | None:
    kind, time = message.timestamp()
    return time if stage != "stamp" or kind == TIMESTAMP_LOG_APPEND_TIME else None
