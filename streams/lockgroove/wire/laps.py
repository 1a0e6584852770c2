"""Reads the laps behind a refusal back from the journal, so that the judge need keep no values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from lockgroove.core.alarms.convergence import Lap, between_laps, compare, hops_of, laps_of
from lockgroove.core.model.alarm import Convergence
from lockgroove.core.model.journal import Entry, EventId, stamp_of
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy
from lockgroove.wire.faults import if_possible
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.records import Record


class LapRecord(NamedTuple):
    record: Record
    time: int | None = None
    wiring: str = ""


Fetch = Callable[[list[EventId]], Sequence[LapRecord | Record]]
"""Those of the events that the journal still holds, in the order asked for."""


def explain(evidence: Evidence, policy: Policy, fetch: Fetch) -> Convergence | None:
    """None also where a payload defeats the comparison."""
    type, records = read_laps(evidence, fetch)
    with if_possible():
        return compare(type, as_laps(records), policy, read_between(evidence, type, fetch))
    return None


def read_laps(evidence: Evidence, fetch: Fetch) -> tuple[str, Sequence[LapRecord | Record]]:
    """The type that recurs, and its latest records."""
    type, events = laps_of(evidence)
    return type, fetch(list(map(EventId.parse, events))) if len(events) > 1 else []


def read_between(
    evidence: Evidence, type: str, fetch: Fetch
) -> Iterator[tuple[str, Iterator[Lap]]] | None:
    """The laps of the cycle's other types, each fetched only when it is asked for."""
    if evidence.window:
        return None
    others = between_laps(type, hops_of(evidence)).items()
    return ((name, as_laps(fetch(list(map(EventId.parse, events))))) for name, events in others)


def lap_records(entries: Iterable[tuple[Entry, Record | None]]) -> list[LapRecord]:
    stamped = ((stamp_of(entry), record) for entry, record in entries)
    return [
        LapRecord(record, stamp.time, stamp.wiring) if stamp else LapRecord(record)
        for stamp, record in stamped
        if record
    ]


def as_laps(records: Iterable[LapRecord | Record]) -> Iterator[Lap]:
    """One at a time, as a parsed payload can take forty times the memory of its bytes."""
    for one in records:
        record, time, wiring = one if isinstance(one, LapRecord) else LapRecord(one)
        yield Lap(record.subject, comparable_payload(record), time, wiring)
