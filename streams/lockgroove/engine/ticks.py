"""Ticks: how time reaches the judge and the join, which read no clock.

A tick promises that no record older than its time is still to come, so it never passes the oldest
record that an earlier stage has yet to process. A partition with nothing due gets none.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

from lockgroove.core.correlation.joins import Arrival, JoinEntry
from lockgroove.core.model.durations import SECOND
from lockgroove.core.model.journal import Entry, Release, Stamp, Tick
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.entries import decode_join, encode_entry, encode_join, split_entry
from lockgroove.wire.framing import unframed
from lockgroove.wire.records import Output, RawRecord

# One tick does a bounded amount of work, so a partition that has fallen behind gets several.
_FAR_BEHIND = 30 * SECOND
_TICKS_WHEN_BEHIND = 5

Unprocessed = Callable[[str, Sequence[str]], Iterable[RawRecord]]
"""For a consumer group and its topics, the next record of each partition that has one."""


def ticks(
    controls: ControlLog,
    judge_due: Mapping[int, int],
    join_due: Mapping[int, int],
    now: int,
    unprocessed: Unprocessed,
) -> list[Output]:
    """The mappings say when each partition next needs a tick."""
    names, policy = controls.names, controls.policy
    # Each topic is read after those that feed it, so that no record slips between two looks.
    raw = [*policy.topology.inputs(), names.grants]
    stamped = min((one.time for one in unprocessed(names.stamp, raw)), default=now)
    outputs = []
    if min(judge_due.values(), default=now + 1) <= stamped:
        joins = (decode_join(one.value)[0] for one in unprocessed(names.of("join"), [names.joins]))
        time = min(stamped, _oldest(joins, now))
        value = encode_entry(Tick(time), None, policy.version)
        outputs += _to_those_due(names.journal, value, time, judge_due)
    if min(join_due.values(), default=now + 1) <= stamped:
        # What the judge has yet to read may be the very thing that an arrival waits for.
        heads = unprocessed(names.judge, [names.journal])
        entries = (split_entry(unframed(one.value, one.headers)[0])[0] for one in heads)
        time = min(stamped, _oldest(entries, now))
        value = encode_join(Tick(time), version=policy.version)
        outputs += _to_those_due(names.joins, value, time, join_due)
    return controls.framed(outputs)


def _oldest(entries: Iterable[Entry | JoinEntry], now: int) -> int:
    times = (one.time for one in entries if isinstance(one, Stamp | Release | Arrival | Tick))
    return min((time for time in times if time is not None), default=now)


def _to_those_due(topic: str, value: bytes, time: int, due: Mapping[int, int]) -> list[Output]:
    return [
        Output(topic, value, partition=partition)
        for partition, when in due.items()
        for _ in range(_TICKS_WHEN_BEHIND if time - when > _FAR_BEHIND else int(when <= time))
    ]
