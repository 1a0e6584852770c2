"""Reads the laps behind a refusal back from the journal, so that the judge need keep no values."""

from collections.abc import Callable, Iterable, Iterator

from lockgroove.core.alarms.convergence import Lap, compare, laps_of
from lockgroove.core.model.alarm import Convergence
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy
from lockgroove.wire.faults import if_possible
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.records import Record

Fetch = Callable[[list[EventId]], list[Record]]
"""The records of those of the events that the journal still holds, in the order asked for."""


def explain(evidence: Evidence, policy: Policy, fetch: Fetch) -> Convergence | None:
    """None also where a payload defeats the comparison."""
    type, records = read_laps(evidence, fetch)
    with if_possible():
        return compare(type, as_laps(records), policy)
    return None


def read_laps(evidence: Evidence, fetch: Fetch) -> tuple[str, list[Record]]:
    """The type that recurs, and its latest records."""
    type, events = laps_of(evidence)
    return type, fetch([EventId.parse(event) for event in events]) if len(events) > 1 else []


def as_laps(records: Iterable[Record]) -> Iterator[Lap]:
    """One at a time, as a parsed payload can take forty times the memory of its bytes."""
    return (Lap(record.subject, comparable_payload(record)) for record in records)
