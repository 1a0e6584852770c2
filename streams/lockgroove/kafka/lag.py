"""How many records wait for each stage of the workers and for each handler, and since when."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from confluent_kafka import TIMESTAMP_LOG_APPEND_TIME, Message

from lockgroove.core.correlation.joins import Arrival
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import Barrier, PolicyChange, SwitchChange, Tick
from lockgroove.kafka.census import Census
from lockgroove.kafka.control import Controls
from lockgroove.kafka.groups import commits_of, handler_groups, stamped_positions
from lockgroove.kafka.messages import journal_value, partition_of, verdict_of, wall_clock
from lockgroove.kafka.reader import Reader
from lockgroove.wire.avro import FormatError
from lockgroove.wire.entries import decode_join, split_entry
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
    """Since when the oldest of them has waited, of those whose time is not a producer's."""
    by_topic: dict[str, int]
    lost: dict[Partition, range]
    """The offsets that Kafka deleted before it had finished with them."""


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
            done = dict.fromkeys(written, 0)
            done |= stamped_positions(controls, written, trusts_group=True)
        else:
            done = cluster.committed(controls.names.of(stage), written)
        starts = cluster.start_offsets(at for at in written if done.get(at, 0) < ends[at])
        spans = {at: range(max(start, done.get(at, 0)), ends[at]) for at, start in starts.items()}
        counts, is_exact, waiting = _count(reader, spans, unreadable, partial(_is_work, stage))
        oldest = _oldest(reader, waiting, partial(_written, stage))
        lost = _lost(done, starts)
        lags.append(StageLag(stage, sum(counts.values()), is_exact, oldest, counts, lost))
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

    def positions_of(wiring: str) -> dict[Partition, int]:
        commits = commits_of(cluster, groups[wiring], own)
        return {(one.topic, one.partition): one.offset for one in commits}

    with ThreadPoolExecutor(_HANDLERS_AT_ONCE) as threads:
        found = list(threads.map(positions_of, wirings))
    lags = []
    for wiring, done in zip(wirings, found, strict=True):
        spans = {at: range(max(offset, starts[at]), ends[at]) for at, offset in done.items()}
        # There may be hundreds of handlers, so one that is far behind is counted by its offsets.
        is_far = sum(map(len, spans.values())) > _OFFSETS_FOR_A_HANDLER
        counts, is_exact, waiting = _count(reader, spans, spans if is_far else (), lambda _: True)
        oldest = None
        if not controls.is_stopped(wiring):
            oldest = _oldest(reader, spans if is_far else waiting, _due)
        if oldest and (resumed := controls.switches.get(wiring)):
            oldest = max(oldest, resumed.time)
        lost = _lost(done, starts)
        lags.append(StageLag(wiring, sum(counts.values()), is_exact, oldest, counts, lost))
    return lags


def _lost(done: Mapping[Partition, int], starts: Mapping[Partition, int]) -> dict[Partition, range]:
    return {at: range(to, starts[at]) for at, to in sorted(done.items()) if to < starts.get(at, 0)}


def _count(
    reader: Reader,
    spans: Mapping[Partition, range],
    unread: Container[Partition],
    counts: Callable[[Message], bool],
) -> tuple[dict[str, int], bool, dict[Partition, range]]:
    """The records by topic, whether that is exact, and the spans in which some were read.

    The partitions in `unread` are counted by their offsets.
    """
    readable = {at: span for at, span in spans.items() if span and at not in unread}
    census = Census(reader, lambda one: partition_of(one) if counts(one) else None)
    try:
        found, is_exact = census.count(readable)
    except LockgrooveError:  # A batch that cannot be read, and that no worker has met yet.
        found, is_exact, readable = {}, True, {}
    by_topic: Counter[str] = Counter()
    for at, span in spans.items():
        if at in readable:
            by_topic[at[0]] += found.get(at, 0)
        elif span:
            by_topic[at[0]] += len(span)
            is_exact = False
    return dict(+by_topic), is_exact, {at: span for at, span in readable.items() if at in found}


def _oldest(
    reader: Reader, spans: Mapping[Partition, range], time_of: Callable[[Message], int | None]
) -> int | None:
    starts = {at: span.start for at, span in spans.items() if span}
    with suppress(LockgrooveError):
        heads = list(reader.heads(starts, {at: spans[at].stop for at in starts}, 10))
        return min(filter(None, map(time_of, heads)), default=None)
    return None


def _is_work(stage: str, message: Message) -> bool:
    """Whether a user would miss it. Ticks and copies of the controls are the workers' own."""
    with suppress(FormatError):
        if stage == "join":
            return isinstance(decode_join(message.value())[0], Arrival)
        if stage == "judge":
            entry, _ = split_entry(journal_value(message))
            return not isinstance(entry, Tick | Barrier | PolicyChange | SwitchChange)
    return True


def _written(stage: str, message: Message) -> int | None:
    kind, time = message.timestamp()
    return time if stage != "stamp" or kind == TIMESTAMP_LOG_APPEND_TIME else None


def _due(message: Message) -> int | None:
    """From when a handler could have had this event. A paced one may not be due yet."""
    try:
        verdict = verdict_of(message).verdict
    except FormatError:  # Someone else wrote it to a `deliver_to` topic.
        return None
    _, written = message.timestamp()  # It is later than the verdict's time after an outage.
    return max(verdict.time, verdict.not_before or 0, written if written <= wall_clock() else 0)
