"""The watch stage: signals in; alarms and kill-switch trips out."""

from collections.abc import Iterable
from typing import NamedTuple

from lockgroove.core.alarms.watch import Watch
from lockgroove.core.model.alarm import Alarm, Convergence
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Evidence
from lockgroove.core.timers import Timers
from lockgroove.engine.ports import Fetch, Stores
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.entries import decode_entry
from lockgroove.wire.envelopes import ALARMS, SIGNALS
from lockgroove.wire.framing import unframed
from lockgroove.wire.laps import explain
from lockgroove.wire.records import Output, RawRecord, Record


class WatchedBatch(NamedTuple):
    outputs: list[Output]
    alarms: list[Alarm]


class WatchStage:
    """Its input has one partition, so that a count is exact across workers."""

    def __init__(self, controls: ControlLog, stores: Stores, fetch: Fetch) -> None:
        """`fetch` reads the journal, for the laps that an alarm compares."""
        self._controls = controls
        self._stores = stores
        self._fetch = fetch

    def process(self, records: Iterable[RawRecord], now: int) -> WatchedBatch:
        """Also publishes the alarms that are due, so call it with no records at `next_due`."""
        controls, outputs = self._controls, []
        watch = Watch(self._stores(0), controls.policy.topology)
        for raw in records:
            if trip := watch.hear(SIGNALS.decode(raw.value), now):
                outputs += controls.broadcast(trip)
        alarms = watch.publish(now, self.explain)
        published = [Output(controls.names.alarms, ALARMS.encode(a), a.id.encode()) for a in alarms]
        return WatchedBatch(outputs + controls.framed(published), alarms)

    def next_due(self) -> int | None:
        return Timers(self._stores(0)).next_due()

    def explain(self, evidence: Evidence) -> Convergence | None:
        return explain(evidence, self._controls.policy, self._events)

    def _events(self, events: list[EventId]) -> list[Record]:
        journal = self._controls.names.journal
        found = self._fetch(((journal, one.partition), one.offset) for one in events)
        records = (decode_entry(unframed(raw.value, raw.headers)[0])[1] for raw in found)
        return [record for record in records if record]
