"""The watch stage: signals in; alarms and kill-switch trips out."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from lockgroove.core.alarms.convergence import compare
from lockgroove.core.alarms.watch import Watch, merge
from lockgroove.core.model.alarm import Alarm, Convergence
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.turns import NOTHING_NEW, UNCHECKED
from lockgroove.core.model.verdict import Evidence, Signal
from lockgroove.core.timers import Timers
from lockgroove.engine.conversations import Conversations
from lockgroove.engine.ports import Fetch, Stores
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.envelopes import ALARMS, SIGNALS
from lockgroove.wire.faults import class_of
from lockgroove.wire.framing import decode_journal_record
from lockgroove.wire.laps import LapRecord, as_laps, lap_records, read_between, read_laps
from lockgroove.wire.reading import SMALLEST_LIMIT
from lockgroove.wire.records import Output, RawRecord

_LARGEST_ALARM = SMALLEST_LIMIT - 1024  # Its key and Kafka's own fields take the rest.
_WIRINGS_KEPT = 100  # in each list of an alarm that is too large
_SUMMARY_KEPT = 16 << 10
# Many alarms can fall due at once, and none is sent until all have been explained.
_BYTES_COMPARED_PER_CALL = 64 << 20


class WatchedBatch(NamedTuple):
    outputs: list[Output]
    alarms: list[Alarm]
    raised: list[Signal]
    """The signals that the watch raised itself."""


class WatchStage:
    """Its input has one partition, so that a count is exact across workers."""

    def __init__(
        self,
        controls: ControlLog,
        stores: Stores,
        fetch: Fetch,
        unexplained: Callable[[str, str], object] = lambda event, cause: None,
        unread: Callable[[str, str], object] = lambda event, cause: None,
    ) -> None:
        """`fetch` reads the journal, for the laps that an alarm compares. `unexplained` is told
        the event and the cause whenever an alarm goes without that comparison, and `unread`
        whenever a conversation is not checked.
        """
        self._controls = controls
        self._stores = stores
        self._fetch = fetch
        self._unexplained = unexplained
        self._conversations = Conversations(controls, fetch, unread)
        self._bytes_compared = 0

    def process(self, records: Iterable[RawRecord], now: int) -> WatchedBatch:
        """Also publishes the alarms that are due, so call it with no records at `next_due`."""
        controls, outputs = self._controls, []
        watch = Watch(self._stores(0), controls.policy.topology)
        suspects = []
        for signal in (SIGNALS.decode(raw.value) for raw in records):
            if signal.reason == UNCHECKED:
                suspects.append(replace(signal, reason=NOTHING_NEW))
            elif trip := watch.hear(signal, now):
                outputs += controls.broadcast(trip)
        raised = self._check_conversations(watch, suspects, now)
        self._bytes_compared = 0
        alarms = list(map(_fitted, watch.publish(now, self.explain)))
        published = [Output(controls.names.alarms, ALARMS.encode(a), a.id.encode()) for a in alarms]
        return WatchedBatch(outputs + controls.framed(published), alarms, raised)

    def next_due(self) -> int | None:
        return Timers(self._stores(0)).next_due()

    def explain(self, evidence: Evidence) -> Convergence | None:
        """Advice is optional, so no failure of it may hold up the alarm."""
        if self._bytes_compared >= _BYTES_COMPARED_PER_CALL:
            self._unexplained(evidence.event, "too many large laps at once")
            return None
        try:
            type, records = read_laps(evidence, self._events)
            between = read_between(evidence, type, self._events)
            return compare(type, as_laps(records), self._controls.policy, between)
        except Exception as error:
            self._unexplained(evidence.event, class_of(error))
            return None

    def _check_conversations(self, watch: Watch, suspects: list[Signal], now: int) -> list[Signal]:
        """A conversation is not read again until its alarm has closed."""
        unheard = [one for one in suspects if not watch.has_open_alarm(one)]
        found = merge(self._conversations.check(unheard))
        found = [replace(signal, count=1) for signal in found]
        for signal in found:
            watch.hear(signal, now)
        return found

    def _events(self, events: list[EventId]) -> list[LapRecord]:
        journal = self._controls.names.journal
        found = self._fetch(((journal, one.partition), one.offset) for one in events)
        laps = lap_records(map(decode_journal_record, found))
        self._bytes_compared += sum(len(one.decoded or one.value or b"") for one, _, _ in laps)
        return laps


def _fitted(alarm: Alarm) -> Alarm:
    """Only a lineage that has passed through a great many wirings needs this."""
    if len(ALARMS.encode(alarm)) <= _LARGEST_ALARM:
        return alarm
    return replace(
        alarm,
        summary=alarm.summary[:_SUMMARY_KEPT],
        cycle=alarm.cycle[-_WIRINGS_KEPT:],
        spending=alarm.spending[:_WIRINGS_KEPT],
        convergence=None,
    )
