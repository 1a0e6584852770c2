"""The worker's own stages, connected by lists in place of Kafka, on a clock that is turned by hand.

Every record goes through the same Avro, routing, batching of signals and waits as in production.
Each call runs the stages until none has anything left to do at that instant.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from secrets import token_hex

from lockgroove.core.correlation.joins import Joiner
from lockgroove.core.judge.state import Lineage, State, lineage_key
from lockgroove.core.model.alarm import Alarm
from lockgroove.core.model.enums import AlarmKind, Reason, Ruling
from lockgroove.core.model.journal import Entry, EventId, SwitchChange
from lockgroove.core.model.names import Names
from lockgroove.core.model.releases import Released, ReleaseEnding, Suppressed, Unjudged
from lockgroove.core.model.tokens import HASH_KEY_SIZE, Keyring, SigningKey
from lockgroove.core.model.verdict import Halt, Permit, Signal
from lockgroove.core.policy.changes import require_nothing_stranded
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import NEWEST, Version
from lockgroove.engine.deliver import DeliverStage
from lockgroove.engine.join import JoinStage
from lockgroove.engine.judge import JudgeStage
from lockgroove.engine.stamp import StampStage
from lockgroove.engine.ticks import ticks
from lockgroove.engine.watch import WatchStage
from lockgroove.simulation.topics import MemoryTopics
from lockgroove.storage.memory import MemoryStore
from lockgroove.wire.controls import ControlLog
from lockgroove.wire.destinations import Destinations
from lockgroove.wire.elements import place_of
from lockgroove.wire.entries import decode_entry, encode_entry
from lockgroove.wire.envelopes import (
    ALARMS,
    HALT_RECORDS,
    PERMITS,
    RELEASES,
    SIGNALS,
    Judged,
    NoticeRecord,
    decode_notice,
    producer_headers,
)
from lockgroove.wire.grants import cancellation_record
from lockgroove.wire.outgoing import Outgoing
from lockgroove.wire.own_records import unpacked_again
from lockgroove.wire.records import Output, RawRecord, Record
from lockgroove.wire.registry_payloads import RegistryDownError, Schemas
from lockgroove.wire.routing import read_verdict
from lockgroove.wire.shared_topics import as_written_by
from lockgroove.wire.stamp import Stamped, Stamper

_DEPLOYMENT = "sim"


class _NoTimers(MemoryStore):
    def keys(self, start: bytes, end: bytes, limit: int) -> list[bytes]:
        return []  # The join scans for nothing else.


class Deployment:
    def __init__(
        self,
        topology: Topology,
        now: int = 0,
        version: Version = NEWEST,
        registry: Callable[[str], Schemas] | None = None,
        *,
        forgets: bool = True,
    ) -> None:
        """Without `forgets` the join keeps every expectation, for records that are out of order."""
        self.now = now
        self.verdicts: list[Judged] = []
        self.deliveries: list[tuple[str, Judged]] = []
        """What consumers get, and whether from the delivered topic or a `deliver_to` topic."""
        self.notices: list[NoticeRecord] = []
        self.permits: list[Permit] = []
        self.halts: list[Halt] = []
        self.releases: dict[str, Released] = {}
        self.alarms: list[Alarm] = []
        self.signals: list[Signal] = []
        # Nothing here is stored, so the hash key need not be secret, and runs can repeat exactly.
        self.keyring = Keyring([SigningKey(token_hex(), _DEPLOYMENT)], bytes(HASH_KEY_SIZE))
        self.names = names = Names(topology.name)
        self.controls = ControlLog(names)
        self.topics = MemoryTopics(names.journal, names.joins, names.outbox)
        self.judge_stores: dict[int, MemoryStore] = defaultdict(MemoryStore)
        self.join_stores: dict[int, MemoryStore] = defaultdict(
            MemoryStore if forgets else _NoTimers
        )
        self.deliver_stores: dict[int, MemoryStore] = defaultdict(MemoryStore)
        self.watch_store = MemoryStore()

        self._unread: dict[str, list[RawRecord]] = defaultdict(list)
        self._verdict_topics = dict.fromkeys(map(names.of, Ruling), topology.partitions)
        self._delivered = names.of(Ruling.DELIVERED)
        self._by_raw_record: dict[tuple[str, int, int], Judged] = {}
        self._registry = registry
        self._write(self._policy_change(topology, version))
        self._stamp = StampStage(self.controls, self.keyring, registry=registry)
        self._join = JoinStage(self.controls, self.join_stores.__getitem__, self.topics.fetch)
        self._judge = JudgeStage(
            names, self.keyring, self.judge_stores.__getitem__, self._verdict_topics
        )
        self._deliver = DeliverStage(
            self.controls, self.deliver_stores.__getitem__, self.topics.fetch, Destinations()
        )
        self._watch = WatchStage(self.controls, lambda _: self.watch_store, self.topics.fetch)
        self._run()

    # What producers do

    def post(
        self, wiring: str, events: Iterable[Outgoing], time: int | None = None
    ) -> list[RawRecord]:
        """Write raw records as one batch, which arrives at `time` or else now."""
        settings = self.policy.wiring(wiring)
        named = (one._replace(headers=as_written_by(settings, one.headers)) for one in events)
        return self.post_to(self.policy.topology.raw_topic(wiring), named, time)

    def post_to(
        self, topic: str, events: Iterable[Outgoing], time: int | None = None
    ) -> list[RawRecord]:
        records = [self._append_raw(topic, event, time) for event in events]
        stamped = self._stamp.process(records)
        if stamped.stalled:
            raise RegistryDownError(
                f"the schema registry at {self.policy.topology.schema_registry} is not responding"
            )
        self._stamp.numberings.update(stamped.numberings)
        self._run(stamped.outputs)
        return records

    def send(self, wiring: str, event: Outgoing, time: int | None = None) -> Judged | None:
        """Post one record and wait for its verdict, which a note does not get."""
        (raw,) = self.post(wiring, [event], time)
        return self.wait_for(raw)

    def request(self, request: Outgoing) -> NoticeRecord:
        """Submit or revoke a grant. Returns the answer."""
        self.post_to(self.names.grants, [request])
        return self.notices[-1]

    # What operators do

    def apply(
        self, topology: Topology, *, upgrade: bool = False, abandon: Collection[str] = ()
    ) -> None:
        require_nothing_stranded(
            self.policy.topology,
            topology,
            is_stopped=self.controls.is_stopped,
            count_parked=lambda wiring: len(self.parked(wiring)),
            abandoned=abandon,
        )
        self._run(self._policy_change(topology, NEWEST if upgrade else self.policy.version))
        self._stamp.follow_policy()

    def set_switch(self, wiring: str, *, stopped: bool, why: str = "") -> None:
        controls = self.controls
        self._run(
            controls.change_switch(wiring, stopped=stopped, time=self.now, by="test", why=why)
        )

    def cancel(self, root: str, *, by: str, why: str) -> Halt:
        request, before = token_hex(8), len(self.halts)
        self.post_to(self.names.grants, [cancellation_record(root, request, by, why)])
        return next(one for one in self.halts[before:] if one.request == request)

    def release(self, wiring: str) -> list[ReleaseEnding]:
        return self.release_events(self.parked(wiring), None)

    def release_events(self, events: list[Suppressed], grant: str | None) -> list[ReleaseEnding]:
        outputs, oldest_kept = {}, self.now - self.policy.topology.journal_retention
        for one in events:
            record = self.topics.read((self.names.journal, one.id.partition))[one.id.offset]
            if record.time >= oldest_kept:
                outputs[one] = self.controls.release(record, one.root, self.now, grant)
        self._run(outputs.values())
        return [
            ReleaseEnding.of(one, self.releases.get(one.event, Unjudged.PASSED_OVER))
            if one in outputs
            else ReleaseEnding.of(one, Unjudged.GONE)
            for one in events
        ]

    # The clock

    def next_due(self, *, expire: bool = True) -> int | None:
        """When a stage next has something to do with no new record."""
        judge_due, join_due = self._ticks_due(expire=expire)
        times = (*judge_due.values(), *join_due.values(), self._watch.next_due())
        return min((time for time in times if time is not None), default=None)

    def advance(self, now: int, *, expire: bool = True) -> None:
        """Turn the clock, and do each thing that falls due at its own moment.

        Without `expire` the judge gets no ticks, so records may still come with earlier times.
        """
        while (due := self.next_due(expire=expire)) is not None and due <= max(now, self.now):
            self.now = max(self.now, due)
            self._run(
                ticks(
                    self.controls, *self._ticks_due(expire=expire), self.now, _nothing_unprocessed
                )
            )
            self._run(self._watch.process([], self.now).outputs)
        self.now = max(self.now, now)

    def publish_alarms(self, until: int) -> None:
        self.advance(until, expire=False)

    def end_of_wait(self) -> int | None:
        """When the join next stops waiting for the cause of a record, if it holds one."""
        ends = (Joiner(store).end_of_wait() for store in self.join_stores.values())
        return min((end for end in ends if end is not None), default=None)

    def skip_wait(self) -> bool:
        """Run out the first wait as if nothing more came during it. The clock does not move.

        Returns whether any record was waiting.
        """
        if (end := self.end_of_wait()) is None:
            return False
        self._run(ticks(self.controls, *self._ticks_due(expire=False), end, _nothing_unprocessed))
        for store in self.join_stores.values():
            Joiner(store).wind_back(self.now)
        return True

    def wait_for(self, raw: RawRecord | Record) -> Judged | None:
        """Its verdict, if nothing more is sent while the join holds it."""
        while not (judged := self.verdict_of(raw)) and self.skip_wait():
            pass
        return judged

    def finish_waits(self) -> None:
        while self.skip_wait():
            pass

    # What there is to see

    @property
    def policy(self) -> Policy:
        return self.controls.policy

    @property
    def switches(self) -> dict[str, SwitchChange]:
        return self.controls.switches

    @property
    def states(self) -> list[State]:
        return list(map(self._judge.state, range(self.policy.topology.partitions)))

    @property
    def journal(self) -> list[list[tuple[Entry, Record | None]]]:
        """Each partition's records, decoded."""
        partitions = range(self.policy.topology.partitions)
        logs = (self.topics.read((self.names.journal, one)) for one in partitions)
        return [[decode_entry(raw.value) for raw in log] for log in logs]

    def suppressed(self, wiring: str) -> list[Suppressed]:
        """Its events that were cut or parked, and have not been released."""
        names = self.policy.topology.names_of(wiring)
        return [
            Suppressed.of(verdict, record.type, wiring)
            for verdict, _, record in self.verdicts
            if verdict.verdict is Ruling.SUPPRESSED
            and verdict.wiring in names
            and verdict.event not in self.releases
            and record.type not in self.policy.version.notes
        ]

    def parked(self, wiring: str) -> list[Suppressed]:
        return [one for one in self.suppressed(wiring) if one.reason is Reason.KILL_SWITCH]

    def verdict_of(self, raw: RawRecord | Record) -> Judged | None:
        """For the raw record of a batch, its first element's, once the last has one too."""
        if isinstance(raw, Record):
            return self._by_raw_record.get((raw.topic, raw.offset, place_of(raw).number))
        first = self._by_raw_record.get((raw.topic, raw.offset, 0))
        is_split = first and self.policy.wiring(first.verdict.wiring).split
        last = place_of(first.record).of - 1 if first and is_split else 0
        return first if (raw.topic, raw.offset, last) in self._by_raw_record else None

    def record_of(self, event: EventId) -> Record | None:
        (raw,) = self.topics.fetch([((self.names.journal, event.partition), event.offset)])
        return decode_entry(raw.value)[1]

    def lineage_of(self, root: str) -> Lineage | None:
        """None once it has expired."""
        _, partition, offset = EventId.parse(root)
        return self._judge.state(partition).read(lineage_key(offset), Lineage)

    def latest_alarms(self) -> list[Alarm]:
        """The last revision of each alarm, with those that are still gathering."""
        ahead, alarms = MemoryStore(), list(self.alarms)
        ahead.data.update(self.watch_store.data)
        watch = WatchStage(self.controls, lambda _: ahead, self.topics.fetch)
        while (due := watch.next_due()) is not None:
            alarms += watch.process([], due).alarms
        events = dict.fromkeys(signal.event for signal in self.signals)
        order = {event: place for place, event in enumerate(events)}
        return sorted(
            {alarm.id: alarm for alarm in alarms}.values(),
            key=lambda alarm: (order[alarm.event], alarm.kind is AlarmKind.TRIP),
        )

    # Ways in between two stages, for a test of a race

    @property
    def stamper(self) -> Stamper:
        return self._stamp.stamper

    @stamper.setter
    def stamper(self, stamper: Stamper) -> None:
        self._stamp.stamper = stamper

    def raw(self, wiring: str, event: Outgoing, time: int | None = None) -> RawRecord:
        """A raw record with the next offset, which has not been stamped."""
        return self._append_raw(self.policy.topology.raw_topic(wiring), event, time)

    def take(self, stamped: Stamped) -> Judged | None:
        """Go on with a record that was stamped earlier."""
        self._run([self._stamp.route(stamped)])
        return self.wait_for(stamped.record)

    def append(self, home: int, entry: Entry, record: Record | None = None) -> Judged | None:
        """Write straight to a partition of the journal."""
        key, headers = (record.key, producer_headers(record)) if record else (None, None)
        value, before = encode_entry(entry, record, self.policy.version), len(self.verdicts)
        self._run([Output(self.names.journal, value, key, home, headers)])
        return next(iter(self.verdicts[before:]), None)

    def _append_raw(self, topic: str, event: Outgoing, time: int | None) -> RawRecord:
        output = Output(topic, event.value, event.key, 0, event.headers)
        return self.topics.append(output, self.now if time is None else time)

    def _policy_change(self, topology: Topology, version: Version) -> list[Output]:
        return self.controls.change_policy(
            topology,
            version,
            deployment=_DEPLOYMENT,
            time=self.now,
            by="simulation",
            why="",
            schema_ids={},
        )

    def _ticks_due(self, *, expire: bool) -> tuple[dict[int, int], dict[int, int]]:
        return self._judge.due(self.judge_stores if expire else ()), self._join.due(
            self.join_stores
        )

    def _run(self, outputs: Iterable[Output] = ()) -> None:
        """Write `outputs`, and give each stage its unread records until there are none."""
        self._write(outputs)
        names, unread = self.names, self._unread
        while unread or self._deliver.has_work:
            if records := unread.pop(names.joins, None):
                joined = self._join.process(records)
                raised = (one.value for one in joined if one.topic == names.signals)
                self.signals += map(SIGNALS.decode, raised)
                self._write(joined)
            if records := unread.pop(names.journal, None):
                judged = self._judge.process(records)
                self.signals += judged.signals
                self._write(judged.outputs)
            if (records := unread.pop(names.outbox, [])) or self._deliver.has_work:
                self._write(self._deliver.process(records, self.now).outputs)
            if records := unread.pop(names.signals, None):
                watched = self._watch.process(records, self.now)
                self.signals += watched.raised
                self._write(watched.outputs)

    def _write(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            raw = self.topics.append(output, self.now)
            if raw.topic in self._verdict_topics or raw.topic == self.names.receipts:
                judged = self._decoded(read_verdict(raw.value, raw.headers or []))
                self.verdicts.append(judged)
                if raw.topic == self._delivered:
                    self.deliveries.append((raw.topic, judged))
                record, is_split = judged.record, self.policy.wiring(judged.verdict.wiring).split
                number = place_of(record).number if is_split else 0
                self._by_raw_record.setdefault((record.topic, record.offset, number), judged)
            elif raw.topic == self.names.control:
                self.controls.take(raw.value)
            elif raw.topic == self.names.recovery:
                self.notices.append(decode_notice(raw.value))
            elif raw.topic == self.names.permits:
                self.permits.append(PERMITS.decode(raw.value))
            elif raw.topic == self.names.halts:
                self.halts.append(HALT_RECORDS.decode(raw.value))
            elif raw.topic == self.names.releases:
                released = RELEASES.decode(raw.value)
                self.releases[released.refused] = released
            elif raw.topic == self.names.alarms:
                self.alarms.append(ALARMS.decode(raw.value))
            elif output.timestamp:  # A producer's own record, on its `deliver_to` topic.
                judged = read_verdict(raw.value, raw.headers or [], raw.key)
                self.deliveries.append((raw.topic, self._decoded(judged)))
            else:
                self._unread[raw.topic].append(raw)

    def _decoded(self, judged: Judged) -> Judged:
        if judged.record.decoded != b"":
            return judged
        url = self.policy.topology.schema_registry
        schemas = self._registry(url) if url and self._registry else None
        wiring = self.policy.wiring(judged.verdict.wiring)
        return judged._replace(record=unpacked_again(judged.record, wiring, schemas))


def _nothing_unprocessed(*_: object) -> list[RawRecord]:
    return []
