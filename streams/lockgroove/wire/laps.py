"""Reads the laps behind a refusal back from the journal, so that the judge need keep no values."""

from collections.abc import Callable

from lockgroove.core.alarms.convergence import Lap, compare, laps_of
from lockgroove.core.model.alarm import Convergence
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.policy.compiled import Policy
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.records import Record

Fetch = Callable[[list[EventId]], list[Record]]
"""The records of those of the events that the journal still holds, in the order asked for."""


def explain(evidence: Evidence, policy: Policy, fetch: Fetch) -> Convergence | None:
    type, events = laps_of(evidence)
    records = fetch([EventId.parse(event) for event in events]) if len(events) > 1 else []
    laps = [Lap(record.subject, comparable_payload(record)) for record in records]
    return compare(type, laps, policy)
