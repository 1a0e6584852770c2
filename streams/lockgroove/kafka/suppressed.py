"""Finds the events that a wiring had suppressed, and which of them have been released."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from confluent_kafka import Message

from lockgroove.core.fingerprint.patterns import any_matches
from lockgroove.core.model.durations import HOUR
from lockgroove.core.model.enums import NOTES, Reason, Ruling
from lockgroove.core.model.releases import Released, Suppressed
from lockgroove.kafka.control import Controls
from lockgroove.kafka.messages import headers_of, verdict_of
from lockgroove.kafka.reader import Reader
from lockgroove.wire.envelopes import RELEASES
from lockgroove.wire.records import Partition

_CLOCKS_MAY_DIFFER = 1 * HOUR
"""A verdict has the broker's time, and its record a worker's."""


class InRange(NamedTuple):
    events: list[Suppressed]
    """Those that can be released, oldest first."""
    released: int
    calls: int
    """Loops inside a call, which left no event to release."""
    elsewhere: dict[str, int]
    """The loops that it is responsible for, but that were cut at other wirings."""


def release_group(controls: Controls, wiring: str) -> str:
    """Its offsets say how far the suppressed topic has been searched for parked events."""
    return controls.names.of(f"release.{controls.policy.topology.first_name(wiring)}")


def read_releases(controls: Controls) -> dict[str, Released]:
    """By the refused event's id. Only a worker of release 0.2.0 or later records them."""
    cluster, names = controls.cluster, controls.names
    if names.releases not in cluster.partition_counts():
        return {}
    with Reader(cluster, names.readers) as reader:
        messages = reader.read_topic(names.releases)
        return {one.refused: one for one in (RELEASES.decode(m.value()) for m in messages)}


def parked_events(
    controls: Controls, wiring: str, ends: Mapping[Partition, int] | None = None
) -> list[Suppressed]:
    """Those that have not been released, oldest first."""
    cluster, names = controls.cluster, controls.policy.topology.names_of(wiring)
    if not any(one.stopped and one.wiring in names for one in controls.switch_history):
        return []
    partitions = cluster.partitions(controls.names.of(Ruling.SUPPRESSED))
    starts = cluster.start_offsets(partitions)
    searched = cluster.committed(release_group(controls, wiring), partitions)
    starts = {at: max(start, searched.get(at, 0)) for at, start in starts.items()}
    wanted = {("ce_lineagereason", Reason.KILL_SWITCH.encode())}
    with Reader(cluster, controls.names.readers) as reader:
        messages = (one for one in reader.read(starts, ends) if wanted <= set(headers_of(one)))
        judged = map(verdict_of, _of(names, messages))
        found = [Suppressed.of(verdict, record.type, wiring) for verdict, _, record in judged]
    released = read_releases(controls)
    return _in_order(one for one in found if one.event not in released)


def in_range(
    controls: Controls, wiring: str, since: int, until: int, types: Collection[str] = ()
) -> InRange:
    cluster, policy = controls.cluster, controls.policy
    names = policy.topology.names_of(wiring)
    partitions = cluster.partitions(controls.names.of(Ruling.SUPPRESSED))
    found, elsewhere = list[Suppressed](), dict[str, int]()
    with Reader(cluster, controls.names.readers) as reader:
        starts = cluster.offsets_since(partitions, max(since - _CLOCKS_MAY_DIFFER, 1))
        for verdict, _, record in map(verdict_of, _involving(names, reader.read(starts))):
            is_wanted = any_matches(tuple(types) or ("*",), record.type or "")
            if not (is_wanted and since <= verdict.time <= until):
                continue
            if verdict.wiring in names:
                found.append(Suppressed.of(verdict, record.type, wiring))
            elif verdict.responsible in names:
                other = policy.current_name(verdict.wiring)
                elsewhere[other] = elsewhere.get(other, 0) + 1
    released, events = read_releases(controls), [one for one in found if one.type not in NOTES]
    waiting = _in_order(one for one in events if one.event not in released)
    return InRange(waiting, len(events) - len(waiting), len(found) - len(events), elsewhere)


def _of(wirings: Collection[str], messages: Iterable[Message]) -> Iterator[Message]:
    """Headers are far quicker to read than values."""
    wanted = {("ce_lineagewiring", name.encode()) for name in wirings}
    return (one for one in messages if not wanted.isdisjoint(headers_of(one)))


def _involving(wirings: Collection[str], messages: Iterable[Message]) -> Iterator[Message]:
    """A handler that only calls an outside service is in no header, so any loop may be its own."""
    wanted = {("ce_lineagewiring", name.encode()) for name in wirings}
    for message in messages:
        headers = headers_of(message)
        if not wanted.isdisjoint(headers) or any(name == "ce_lineagevia" for name, _ in headers):
            yield message


def _in_order(events: Iterable[Suppressed]) -> list[Suppressed]:
    return sorted(events, key=lambda one: (one.time, one.id))
