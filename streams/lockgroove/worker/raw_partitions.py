"""Keeps the trouble of one raw partition to that partition: pauses it, and tells its owner.

A position means something only in the topic that it was read from, so each is recorded with that
topic's id, and the id is checked again before each commit. A change of state is written in the
stamp's next transaction, together with its alarm's signal.
"""

import time
from collections.abc import Iterable, Mapping

import structlog
from confluent_kafka import KafkaError
from msgspec.structs import replace

from lockgroove.core.alarms.inputs import describe, input_signal
from lockgroove.core.model.inputs import WHOLE_TOPIC, InputRecord, Trouble
from lockgroove.core.model.verdict import Signal
from lockgroove.kafka.control import Controls
from lockgroove.kafka.inbox import Fault, Inbox
from lockgroove.kafka.inputs import Inputs, LiveTopic, TopicIds, input_output
from lockgroove.kafka.messages import wall_clock
from lockgroove.kafka.policies import position_output
from lockgroove.wire.envelopes import SIGNALS, Position
from lockgroove.wire.records import Output, Partition

OPEN_TOO_LONG = 30.0
"""Seconds that a producer's transaction may block a partition before its owner is told."""

_CHECK_EVERY = 3.0
_READING = {"trouble": None, "detail": "", "resume_at": None}

log = structlog.get_logger()


class RawPartitions:
    def __init__(self, controls: Controls, inbox: Inbox) -> None:
        self._controls, self._inbox = controls, inbox
        self._cluster, self._names = controls.cluster, controls.names
        self._inputs = Inputs(self._cluster, self._names)
        self._states: dict[Partition, InputRecord] = {}
        """Of this worker's partitions, with the changes that are still to be committed."""
        self._unwritten: set[Partition] = set()
        self._restarted: set[Partition] = set()
        self.signals: list[Signal] = []
        self._blocked_since: dict[Partition, tuple[int, float]] = {}
        self._vanished: dict[Partition, int] = {}
        """Still assigned, though their topic now has fewer partitions. Each with its position."""
        self._retired_ids: set[str] = set()
        self._absent: set[str] = set()
        self._question: TopicIds | None = None
        self._next_check = 0.0

    def close(self) -> None:
        self._inputs.close()

    @property
    def paused(self) -> list[InputRecord]:
        return [state for state in self._states.values() if state.trouble]

    @property
    def has_changes(self) -> bool:
        return bool(self._unwritten)

    def take_on(self, starts: Mapping[Partition, int]) -> dict[Partition, int]:
        """Where newly assigned partitions start, given the positions on record."""
        self._inputs.sync()
        ids = TopicIds(self._cluster, {topic for topic, _ in starts}).result()
        unrecorded = [at for at in starts if starts[at] and at not in self._inputs.states]
        ends = self._cluster.end_offsets(self._cluster.with_leaders(unrecorded))
        for at, start in starts.items():
            found = ids.get(at[0])
            topic_id = found.id if isinstance(found, LiveTopic) else ""
            if known := self._inputs.states.get(at):
                self._states[at] = replace(known, offset=start)
                if known.trouble and known.offset != start:  # An operator moved the group.
                    self._set(at, **_READING)
            else:
                self._set(at, topic_id=topic_id, offset=start)
            if self._is_another_topic(at, topic_id) or start > ends.get(at, start):
                self._start_again(at, topic_id)
            self._skip_accepted_loss(at)
        return {at: self._states[at].offset for at in starts}

    def let_go(self, partitions: set[Partition]) -> None:
        if (self._names.grants, 0) in partitions:
            partitions = partitions | {at for at in self._states if at[1] == WHOLE_TOPIC}
        for at in partitions:
            self._states.pop(at, None)
            self._blocked_since.pop(at, None)
            self._vanished.pop(at, None)
        self._unwritten -= partitions
        self._restarted -= partitions
        if not self._unwritten:  # The next owner finds the same trouble, and signals it.
            self.signals.clear()

    def on_fault(self, fault: Fault) -> None:
        at, code = fault.partition, fault.error.code()
        if not self.are_unchanged([at[0]]):
            return
        position = self._inbox.positions[at]
        if code == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._pause(at, Trouble.ACCESS_DENIED)
        elif code != KafkaError._AUTO_OFFSET_RESET:
            self._pause(at, Trouble.UNREADABLE_BATCH, fault.error.str())
        elif position < (start := self._cluster.start_offsets([at])[at]):
            self._pause(at, Trouble.RECORDS_LOST, f"offsets {position} to {start - 1}", start)
        elif position > (end := self._cluster.end_offsets([at])[at]):
            self._pause(at, Trouble.RECORDS_LOST, f"the log was cut back to offset {end}", end)
        else:
            self._inbox.start(at, position)

    def are_unchanged(self, topics: Iterable[str]) -> bool:
        """Whether these are still the topics that were read. If not, drop what came from them."""
        return not self._follow(TopicIds(self._cluster, set(topics)).result())

    def look_around(self) -> None:
        """Call it about once a second."""
        self._inputs.poll()
        for at in self._states.keys() & self._inbox.positions.keys():
            self._watch_progress(at)
        for state in self.paused:
            if self._skip_accepted_loss(state.at):
                self._inbox.start(state.at, self._states[state.at].offset)
        if self._question and self._question.is_answered:
            ids, self._question = self._question.result(), None
            self._follow(ids)
            self._retry(ids)
            self._note_absent_topics(ids)
        elif not self._question and time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_EVERY
            topics = {*self._controls.policy.topology.inputs(), self._names.grants}
            self._question = TopicIds(self._cluster, topics)

    def positions(self) -> dict[Partition, int]:
        """These must be committed with `outputs`, as an id is written with its position."""
        reading = self._inbox.positions
        return {at: reading[at] for at in self._unwritten & reading.keys()}

    def outputs(self) -> list[Output]:
        names, version = self._names, self._controls.policy.version
        outputs = [input_output(names, self._states[at]) for at in self._unwritten]
        # All of a new topic is stamped, so it has nothing for a backfill.
        outputs += (
            position_output(names.positions, Position(*at, 0, mark))
            for at in self._restarted
            for mark in ("stamped", "covered")
        )
        signals = (SIGNALS.encode(signal, version) for signal in self.signals)
        return outputs + [Output(names.signals, value, None, 0) for value in signals]

    def mark_written(self) -> None:
        self._unwritten, self._restarted, self.signals = set(), set(), []

    def _follow(self, ids: Mapping[str, LiveTopic | Trouble]) -> bool:
        """Act on what Kafka says of these topics. Returns whether any partition was moved."""
        moved = False
        for at in [at for at in self._states if at[0] in ids and at[1] != WHOLE_TOPIC]:
            found = ids[at[0]]
            if isinstance(found, Trouble):
                if at in self._inbox.positions:
                    self._pause(at, found, is_news=False)
                    moved = True
            elif found.id not in self._retired_ids:
                moved |= self._follow_live(at, found)
        return moved

    def _follow_live(self, at: Partition, topic: LiveTopic) -> bool:
        inbox, is_another = self._inbox, self._is_another_topic(at, topic.id)
        if is_another:
            self._start_again(at, topic.id)
        elif not self._states[at].topic_id:
            self._set(at, topic_id=topic.id)
        if at[1] >= topic.partitions:
            # An offset for it would fail the whole transaction, and with it every other input.
            was_read = at in inbox.positions
            if was_read:
                self._vanished.setdefault(at, inbox.hold(at))
            if is_another:
                self._vanished[at] = 0
            return was_read
        resume_at = self._vanished.pop(at, None)
        if is_another or resume_at is not None:
            inbox.start(at, 0 if is_another else resume_at or 0)
            return True
        return False

    def _is_another_topic(self, at: Partition, topic_id: str) -> bool:
        # A broker with stale metadata may still tell of the topic before.
        known = self._states[at].topic_id
        return bool(known and topic_id) and topic_id not in (known, *self._retired_ids)

    def _start_again(self, at: Partition, topic_id: str) -> None:
        old_id = self._states[at].topic_id
        if old_id != topic_id:
            self._retired_ids.add(old_id)
        self._restarted.add(at)
        state = self._set(at, topic_id=topic_id, offset=0, **_READING)
        # Only partition 0 is sure to be in both topics. Another may come back much later.
        if at[1] == 0 or old_id == topic_id:
            self._tell(replace(state, partition=WHOLE_TOPIC), Trouble.TOPIC_RECREATED)

    def _pause(
        self,
        at: Partition,
        trouble: Trouble,
        detail: str = "",
        resume_at: int | None = None,
        *,
        is_news: bool = True,
    ) -> None:
        before, offset = self._states[at], self._inbox.hold(at)
        if (before.trouble, before.offset) != (trouble, offset):
            state = self._set(
                at, offset=offset, trouble=trouble, detail=detail, resume_at=resume_at
            )
            if is_news:
                self._tell(state, trouble)

    def _skip_accepted_loss(self, at: Partition) -> bool:
        state = self._states[at]
        accepted = self._inputs.acceptance_of(state) if state.trouble else None
        if accepted:
            log.warning("a loss was accepted", input=state.place, by=accepted.accepted_by)
            self._set(at, offset=accepted.resume_at, **_READING)
        return accepted is not None

    def _retry(self, ids: Mapping[str, LiveTopic | Trouble]) -> None:
        """A topic or a right that was gone may be back. Only reading shows it."""
        for state in self.paused:
            may_pass = state.trouble in (Trouble.ACCESS_DENIED, Trouble.TOPIC_MISSING)
            is_held = state.partition != WHOLE_TOPIC and state.at not in self._inbox.positions
            if may_pass and is_held and not isinstance(ids.get(state.topic), Trouble):
                self._inbox.start(state.at, state.offset)

    def _watch_progress(self, at: Partition) -> None:
        inbox, state = self._inbox, self._states[at]
        position, end = inbox.positions[at], inbox.ends.get(at)
        # A reader of committed records runs out at the oldest open transaction.
        if end == position and inbox.high_watermark(at) > position:
            if self._blocked_since.get(at, (None, 0))[0] != position:
                self._blocked_since[at] = position, time.monotonic()
            is_long = time.monotonic() - self._blocked_since[at][1] >= OPEN_TOO_LONG
            if is_long and state.trouble is not Trouble.OPEN_TRANSACTION:
                blocked = {"trouble": Trouble.OPEN_TRANSACTION, "detail": f"at offset {position}"}
                self._tell(self._set(at, offset=position, **blocked), Trouble.OPEN_TRANSACTION)
            if state.offset == position or is_long:
                return
        else:
            self._blocked_since.pop(at, None)
        if state.trouble and (position != state.offset or end == position):
            self._set(at, offset=position, **_READING)

    def _note_absent_topics(self, ids: Mapping[str, LiveTopic | Trouble]) -> None:
        """Such a topic is assigned to nobody, so whoever reads the grants topic speaks for it."""
        # One answer is not enough, as a new topic takes a moment to reach every broker.
        absent_before = self._absent
        self._absent = {topic for topic, found in ids.items() if isinstance(found, Trouble)}
        for topic, found in ids.items() if (self._names.grants, 0) in self._states else ():
            at, trouble = (topic, WHOLE_TOPIC), found if isinstance(found, Trouble) else None
            known = self._states.get(at) or self._inputs.states.get(at)
            if known:
                self._states[at] = known
            if trouble is None and known and known.trouble:
                self._set(at, **_READING)
            elif trouble and topic in absent_before and not (known and known.trouble is trouble):
                self._tell(self._set(at, trouble=trouble), trouble)

    def _set(self, at: Partition, **changes: object) -> InputRecord:
        blank = InputRecord(topic=at[0], partition=at[1], topic_id="", offset=0, time=0)
        self._states[at] = replace(self._states.get(at, blank), time=wall_clock(), **changes)
        self._unwritten.add(at)
        return self._states[at]

    def _tell(self, state: InputRecord, trouble: Trouble) -> None:
        signal = input_signal(state, trouble, self._controls.policy)
        if not any(one.detail == signal.detail for one in self.signals):
            log.error("input trouble", trouble=str(trouble), detail=describe(state, trouble))
            self.signals.append(signal)
