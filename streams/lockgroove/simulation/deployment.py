"""The worker's stamp, judge and watch, joined by lists in place of Kafka, on a given clock."""

from collections import Counter
from secrets import token_hex

from msgspec.structs import replace

from lockgroove.core import expiry
from lockgroove.core.alarm import Alarm, Convergence
from lockgroove.core.joins import Joiner
from lockgroove.core.journal import (
    Control,
    Entry,
    EventId,
    PolicyChange,
    Release,
    SwitchChange,
    Tick,
)
from lockgroove.core.judge import judge
from lockgroove.core.policy import compile_policy
from lockgroove.core.recovery.words import Phase
from lockgroove.core.state import State
from lockgroove.core.store import MemoryStore
from lockgroove.core.tokens import HASH_KEY_SIZE, Keyring, SigningKey
from lockgroove.core.topology import Topology
from lockgroove.core.verdict import Evidence
from lockgroove.core.watch import Watch
from lockgroove.core.words import AlarmKind
from lockgroove.wire.envelopes import Judged, Posted
from lockgroove.wire.grants import stamp_request
from lockgroove.wire.laps import explain
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.records import RawRecord, Record
from lockgroove.wire.stamp import Stamped, Stamper

_DEPLOYMENT = "sim"


class Deployment:
    def __init__(self, topology: Topology, now: int = 0) -> None:
        self.now = now
        self.verdicts: list[Judged] = []
        self.notices: list[Posted] = []
        self.alarms: list[Alarm] = []
        self.switches: dict[str, SwitchChange] = {}
        self.states = [State(MemoryStore(), home) for home in range(topology.partitions)]
        self.journal: list[list[tuple[Entry, Record | None]]] = [[] for _ in self.states]
        # Nothing here is stored, so the hash key need not be secret, and runs can repeat exactly.
        self.keyring = Keyring([SigningKey(token_hex(), _DEPLOYMENT)], bytes(HASH_KEY_SIZE))
        self._joiner = Joiner(MemoryStore())
        self._watch_store = MemoryStore()
        self._raw_offsets: Counter[str] = Counter()
        self._first_heard: dict[str, int] = {}
        self._policy_number = 0
        self.apply(topology)

    def apply(self, topology: Topology) -> None:
        self._policy_number += 1
        change = PolicyChange(
            deployment=_DEPLOYMENT,
            number=self._policy_number,
            document=topology.document(),
            time=self.now,
            by="simulation",
            why="",
        )
        self.policy = compile_policy(change.document)
        self.stamper = Stamper(self.policy, change.number, self.keyring)
        self._watch = Watch(self._watch_store, topology)
        self._broadcast(change)

    def send(self, wiring: str, event: Outgoing, time: int | None = None) -> Judged | None:
        """Stamp and judge one raw record, which arrives at `time` or else now."""
        return self.take(self.stamper.stamp(self.raw(wiring, event, time), wiring))

    def take(self, stamped: Stamped) -> Judged | None:
        """None for a note. Records come here in their true order, so none waits to be joined."""
        home, stamp, record, arrival = stamped
        if arrival is None:
            return self.append(home, stamp, record)
        (joined,) = self._joiner.take(replace(arrival, urgent=True), 0)
        return self.append(joined.home, joined.applied_to(stamp), record)

    def request(self, request: Outgoing) -> Posted:
        """Stamp and judge a submission or a revocation. Returns the answer."""
        raw = RawRecord("grants", 0, 0, self.now, *request)
        self.append(*stamp_request(self.stamper, raw))
        return self.notices[-1]

    def raw(self, wiring: str, event: Outgoing, time: int | None = None) -> RawRecord:
        topic = self.policy.topology.raw_topic(wiring)
        self._raw_offsets[topic] += 1
        arrival = self.now if time is None else time
        return RawRecord(topic, 0, self._raw_offsets[topic] - 1, arrival, *event)

    def advance(self, now: int) -> None:
        """Turn the clock, expire what is due, and publish the alarms that are."""
        self.now = max(self.now, now)
        while (due := self._joiner.next_due()) is not None and due <= self.now:
            self._joiner.take(Tick(self.now), 0)
        for home, state in enumerate(self.states):
            while (due := expiry.next_due(state)) is not None and due <= self.now:
                self.append(home, Tick(self.now))
        self.publish_alarms(self.now)

    def publish_alarms(self, until: int) -> None:
        while (due := self._watch.next_due()) is not None and due <= until:
            self.alarms += self._watch.publish(due, self._explain)

    def latest_alarms(self) -> list[Alarm]:
        """The last revision of each alarm, with those that are still gathering."""
        ahead = MemoryStore()
        ahead.data.update(self._watch_store.data)
        watch, alarms = Watch(ahead, self.policy.topology), list(self.alarms)
        while (due := watch.next_due()) is not None:
            alarms += watch.publish(due, self._explain)
        return sorted({one.id: one for one in alarms}.values(), key=self._order_judged)

    def _order_judged(self, alarm: Alarm) -> tuple[int, bool]:
        return self._first_heard[alarm.event], alarm.kind is AlarmKind.TRIP

    def set_switch(self, wiring: str, *, stopped: bool, why: str = "") -> None:
        number = SwitchChange.number_after(self.switches.get(wiring))
        self._broadcast(
            SwitchChange(
                wiring=wiring, number=number, stopped=stopped, time=self.now, by="test", why=why
            )
        )

    def release(self, wiring: str) -> None:
        for verdict, _, record in list(self.verdicts):
            if verdict.wiring == wiring and verdict.parked:
                event = EventId.parse(verdict.event)
                entry, _ = self.journal[event.partition][event.offset]
                self.append(event.partition, Release.of(verdict.root, event, entry), record)

    def append(self, home: int, entry: Entry, record: Record | None = None) -> Judged | None:
        self.journal[home].append((entry, record))
        outcome = judge(entry, len(self.journal[home]) - 1, self.states[home])
        judged, token = None, self.keyring.sign(outcome.ticket) if outcome.ticket else None
        for notice in outcome.notices:
            own = token if notice.phase is Phase.ADMITTED else None
            self.notices.append(Posted(notice, own, record if notice.approval else None))
        if outcome.verdict and record:
            judged = Judged(outcome.verdict, token, record)
            self.verdicts.append(judged)
        for signal in outcome.signals:
            self._first_heard.setdefault(signal.event, len(self._first_heard))
            if trip := self._watch.hear(signal, self.now):
                self._broadcast(trip)
        for expectation in outcome.expectations:
            self._joiner.take(expectation, 0)
        return judged

    def _broadcast(self, control: Control) -> None:
        if isinstance(control, SwitchChange):
            self.switches[control.wiring] = control
        for home in range(len(self.states)):
            self.append(home, control)

    def _explain(self, evidence: Evidence) -> Convergence | None:
        return explain(evidence, self.policy, self._records)

    def _records(self, events: list[EventId]) -> list[Record]:
        found = (self.journal[event.partition][event.offset][1] for event in events)
        return [record for record in found if record]
