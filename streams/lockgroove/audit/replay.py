"""Judges the journal again with the worker's own function, and compares with what it wrote."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import NamedTuple

from msgspec import Struct, field

from lockgroove.audit import answers
from lockgroove.audit.destinations import GONE, MATCHED, PENDING
from lockgroove.audit.live import LiveRecording
from lockgroove.audit.recorded import Recorded, VerdictDigest, digest, our_headers
from lockgroove.audit.recording import (
    RECEIPTS,
    VERDICT_TOPICS,
    Extent,
    Progress,
    ProgressMeter,
    Recording,
    Snapshot,
    Stored,
    ruling_in,
)
from lockgroove.audit.scratch import Scratch, in_force_at
from lockgroove.core.judge import judge
from lockgroove.core.judge.releases import release_time
from lockgroove.core.judge.state import State
from lockgroove.core.model.enums import Ruling
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import Entry, EventId, PolicyChange, Release, stamp_of
from lockgroove.core.model.store import u64
from lockgroove.core.model.verdict import Notice, Outcome, Verdict
from lockgroove.engine.deliver import STALLED_AFTER
from lockgroove.wire.avro import FormatError
from lockgroove.wire.entries import split_entry
from lockgroove.wire.envelopes import decode_notice, decode_verdict, encode_verdict, lineage_headers


class Range(NamedTuple):
    """Which verdicts to report on. A partition is still judged from its start."""

    since: int | None = None
    until: int | None = None
    lineage: EventId | None = None

    def holds(self, time: int, root: int | None) -> bool:
        in_lineage = self.lineage is None or root == self.lineage.offset
        return in_lineage and (self.since or 0) <= time <= (self.until or time)

    def of(self, journal: Extent) -> Extent:
        partitions = [self.lineage.partition] if self.lineage else list(journal.starts)
        return Extent(
            *(
                {partition: one[partition] for partition in partitions}
                for one in (journal.starts, journal.ends)
            )
        )


class Mismatch(Struct, frozen=True):
    kind: str
    """`missing`, `extra`, `doubled` or `different`."""
    event: str | None
    detail: str


class Replayed(Struct):
    records: int = 0
    """Of the journal."""
    matched: int = 0
    mismatches: int = 0
    incomplete: int = 0
    """Verdicts that cannot be checked, as something that they rest on has been deleted."""
    pending: int = 0
    """Events that no worker has judged yet."""
    deliveries: dict[str, int] = field(default_factory=dict)
    """The events for `deliver_to` topics that are `matched` there, `pending`, or `gone` from it."""
    answers: int = 0
    """The permits and halts that match."""
    findings: list[Mismatch] = field(default_factory=list)


class _Suspect(NamedTuple):
    expected: Verdict
    value: bytes
    key: bytes | None
    copy: VerdictDigest


class _Partition:
    """One partition of the journal, and the verdicts recorded for it."""

    def __init__(
        self, number: int, start: int, judged: int, copies: Iterator[list[VerdictDigest]]
    ) -> None:
        self.number, self.start, self.judged = number, start, judged
        self.state: State | None = None
        self.unsure_since: dict[str, int] = {}
        """For each wiring, when it last had an event that its subject windows know nothing of."""
        self.accounts_unsure_since = 0
        self.began = 0
        self._copies = copies
        self.upcoming = next(copies, None)

    def copies_before(self, offset: float) -> Iterator[list[VerdictDigest]]:
        while self.upcoming and self.upcoming[0].offset < offset:
            copies, self.upcoming = self.upcoming, next(self._copies, None)
            yield copies

    def doubts_accounts(self, time: int) -> bool:
        """Whether an account's window may hold use that has been deleted."""
        limit = self.state.policy.topology.account_budget if self.start and self.state else None
        return limit is not None and time < self.accounts_unsure_since + limit.per

    def give_up_on(self, root: int, time: int) -> None:
        assert self.state, "only a lineage that was judged is given up"
        self.state.store.put(b"?" + u64(root), b"\x01")
        self.accounts_unsure_since = time

    def is_unknown(self, root: int) -> bool:
        """Whether the lineage's state rests on something that has been deleted."""
        marked = self.start and self.state and self.state.store.get(b"?" + u64(root))
        return root < self.start or bool(marked)


def replay(recording: Recording, within: Range, progress: Progress | None = None) -> Replayed:
    with Scratch() as scratch:
        return _Replay(recording, within, scratch).run(progress)


class _Replay:
    def __init__(self, recording: Recording, within: Range, scratch: Scratch) -> None:
        self._recording, self._within, self._scratch = recording, within, scratch
        self._snapshot: Snapshot = recording.snapshot()
        self._controls = recording.controls()
        self._deployment = next(c.deployment for c in self._controls if isinstance(c, PolicyChange))
        self._partitions: dict[int, _Partition] = {}
        self._suspects: list[_Suspect] = []
        self._notices: Counter[Notice] = Counter()
        self._pending_notices: Counter[Notice] = Counter()
        self._answers = answers.RecordedAnswers(recording, self._snapshot)
        self._result = Replayed()

    def run(self, progress: Progress | None) -> Replayed:
        recording = self._recording
        extents = {topic: self._snapshot.extent(topic) for topic in ("journal", *VERDICT_TOPICS)}
        journal = self._within.of(extents["journal"])
        meter = ProgressMeter([journal, *(extents[topic] for topic in VERDICT_TOPICS)], progress)
        partitions = len(extents["journal"].starts)
        with closing(Recorded(self._scratch.folder, self._deployment, partitions)) as recorded:
            verdicts = (recording.read(topic, extents[topic]) for topic in VERDICT_TOPICS)
            recorded.load(meter.over(chain.from_iterable(verdicts)))
            for number, start in journal.starts.items():
                # Kafka forgets the offsets of a group that has been idle.
                judged = self._snapshot.judged.get(
                    number, recorded.last(number, journal.ends[number]) + 1
                )
                self._partitions[number] = _Partition(number, start, judged, recorded.of(number))
            for stored in meter.over(recording.read("journal", journal)):
                self._take(stored)
            for partition in self._partitions.values():
                self._pass_over(partition, float("inf"))
        for stray in recorded.strays:
            if self._within.holds(stray.time, None):
                self._report(
                    "extra", None, f"{_where(stray.place)} is not a verdict of this deployment"
                )
        self._examine_suspects()
        self._compare_notices()
        self._report_other_answers()
        if isinstance(recording, LiveRecording):
            self._compare_destinations(recording)
        return self._result

    def _take(self, stored: Stored) -> None:
        _, number, offset, _ = stored.place
        partition = self._partitions[number]
        if partition.upcoming and partition.upcoming[0].offset < offset:
            self._pass_over(partition, offset)
        state = partition.state or self._begin(partition, stored)
        self._scratch.step()
        self._result.records += 1
        try:
            entry, record = split_entry(stored.value)
        except FormatError as error:
            raise LockgrooveError(f"{_where(stored.place)}: {error}") from None
        copies, stamp = next(partition.copies_before(offset + 1), []), stamp_of(entry)

        if partition.start and stamp and _rests_on_the_unknown(partition, entry, copies):
            time = (isinstance(entry, Release) and release_time(entry, state)) or stamp.time
            state.advance(time)
            partition.unsure_since[stamp.wiring] = partition.accounts_unsure_since = time
            root = copies[0].root if copies else stamp.cause.root if stamp.cause else None
            self._result.incomplete += self._within.holds(time, root)
            return
        outcome = judge(entry, offset, state)
        for notice in outcome.notices:
            (self._notices if offset < partition.judged else self._pending_notices)[notice] += 1
        for answer in outcome.permits + outcome.halts:
            self._compare_answer(partition, stored, answer)
        if outcome.verdict:
            self._compare(partition, state, stored, outcome, record, copies)
        else:
            self._account_for(partition, copies)

    def _begin(self, partition: _Partition, first: Stored) -> State:
        partition.began = partition.accounts_unsure_since = first.time
        known = in_force_at(self._controls, first.time) if partition.start else []
        state = partition.state = self._scratch.state(partition.number, known)
        if (
            partition.start and partition.upcoming
        ):  # The partition's time had got at least this far.
            for stored in self._recording.fetch([partition.upcoming[0].at]).values():
                state.advance(decode_verdict(stored.value).verdict.time)
        return state

    def _compare(
        self,
        partition: _Partition,
        state: State,
        stored: Stored,
        outcome: Outcome,
        record: bytes,
        copies: list[VerdictDigest],
    ) -> None:
        verdict, result = outcome.verdict, self._result
        assert verdict, "only events are compared"
        root = int(verdict.root.rpartition("-")[2])
        value = encode_verdict(verdict, "" if outcome.ticket else None, record)
        expected = digest(str(verdict.verdict), stored.key, lineage_headers(verdict, None), value)
        agrees = bool(copies) and copies[0].digest == expected

        limit = state.policy.wiring(verdict.wiring).subject_limit if partition.start else None
        since = partition.unsure_since.get(verdict.wiring, partition.began)
        unsure = (limit and verdict.time < since + limit.per) or (
            verdict.account and partition.doubts_accounts(verdict.time)
        )
        if unsure and not agrees:
            partition.give_up_on(root, verdict.time)
            partition.unsure_since[verdict.wiring] = verdict.time
        if not self._within.holds(verdict.time, root):
            return
        wiring, topic = state.policy.wiring(verdict.wiring), str(verdict.verdict)
        if verdict.verdict is Ruling.DELIVERED and wiring.deliver_to:
            topic = RECEIPTS
        may_be_in_outbox = (
            topic == Ruling.DELIVERED
            and wiring.keeps_order
            and stored.time > self._snapshot.time - STALLED_AFTER
        )
        if len(copies) > 1:
            self._report(
                "doubled",
                verdict.event,
                "the verdict was written more than once, at "
                + " and ".join(_where(one.at) for one in copies),
            )
        elif not copies and (stored.place.offset >= partition.judged or may_be_in_outbox):
            result.pending += 1
        elif unsure or not (copies or stored.time > self._snapshot.horizons.get(topic, -1)):
            result.incomplete += 1
        elif not copies:
            self._report("missing", verdict.event, f"the verdict is missing from the {topic} topic")
        elif agrees:
            result.matched += 1
        else:
            self._suspects.append(_Suspect(verdict, value, stored.key, copies[0]))
            if len(self._suspects) >= 200:
                self._examine_suspects()

    def _compare_answer(
        self, partition: _Partition, stored: Stored, answer: answers.Answer
    ) -> None:
        root, topic = EventId.parse(answer.root).offset, answers.topic_of(answer)
        is_on_record = self._answers.tick_off(answer)
        if not is_on_record and stored.place.offset >= partition.judged:
            return
        if not is_on_record and partition.doubts_accounts(answer.time):
            partition.give_up_on(root, answer.time)
        if not self._within.holds(answer.time, root):
            return
        if is_on_record:
            self._result.answers += 1
        elif partition.is_unknown(root) or stored.time <= self._snapshot.horizons.get(topic, -1):
            self._result.incomplete += 1
        else:
            self._report("missing", answer.event, f"{answers.describe(answer)} is not in {topic}")

    def _report_other_answers(self) -> None:
        for place, answer in self._answers.left_over():
            if answer is None:
                self._report("extra", None, f"{_where(place)} cannot be read")
                continue
            _, home, root = EventId.parse(answer.root)
            partition = self._partitions.get(home)
            if partition is None or not self._within.holds(answer.time, root):
                continue
            if partition.is_unknown(root) or partition.doubts_accounts(answer.time):
                self._result.incomplete += 1
            else:
                said = f"{_where(place)} is {answers.describe(answer)}, which the journal lacks"
                self._report("extra", answer.event, said)

    def _pass_over(self, partition: _Partition, offset: float) -> None:
        for copies in partition.copies_before(offset):
            self._account_for(partition, copies)

    def _account_for(self, partition: _Partition, copies: list[VerdictDigest]) -> None:
        """These are verdicts where the journal has no event."""
        for copy in (one for one in copies if self._within.holds(one.time, one.root)):
            event = str(EventId(self._deployment, partition.number, copy.offset))
            if copy.offset >= partition.start:
                self._report(
                    "extra",
                    event,
                    f"{_where(copy.at)} is a verdict for an event that is not in the journal",
                )
            elif copy is copies[0]:
                self._result.incomplete += 1
            else:
                self._report(
                    "doubled",
                    event,
                    f"the verdict was written more than once, at {_where(copies[0].at)} and "
                    f"{_where(copy.at)}",
                )

    def _examine_suspects(self) -> None:
        """Their bytes differ. Read them back, and say in what."""
        found = self._recording.fetch(suspect.copy.at for suspect in self._suspects)
        for suspect in self._suspects:
            if suspect.copy.at not in found:
                self._result.incomplete += 1
            elif differences := list(_differences(suspect, found[suspect.copy.at])):
                said = f"{_where(suspect.copy.at)} differs in {'; '.join(differences)}"
                self._report("different", suspect.expected.event, said)
            else:
                self._result.matched += 1
        self._suspects.clear()

    def _compare_notices(self) -> None:
        recorded: Counter[Notice] = Counter()
        for stored in self._recording.read("recovery", self._snapshot.extents["recovery"]):
            try:
                recorded[decode_notice(stored.value).notice] += 1
            except FormatError:
                self._report("extra", None, f"{_where(stored.place)} is not a recovery notice")
        missing, extra = self._notices - recorded, recorded - self._notices - self._pending_notices
        horizon = self._snapshot.horizons.get("recovery", -1)
        for notice in (recorded | self._notices).elements():
            root = EventId.parse(notice.root) if notice.root else EventId("", 0, 0)
            partition = self._partitions.get(
                root.partition % len(self._snapshot.extents["journal"].starts)
            )
            if partition is None or not self._within.holds(notice.time, root.offset):
                continue
            about = f"the notice that grant {notice.grant} is {notice.phase or notice.denial}"
            if partition.is_unknown(root.offset) or (missing[notice] and notice.time <= horizon):
                self._result.incomplete += 1
            elif missing[notice] or extra[notice]:
                kind = (
                    "missing"
                    if missing[notice]
                    else "doubled"
                    if self._notices[notice]
                    else "extra"
                )
                (missing if missing[notice] else extra)[notice] -= 1
                self._report(kind, notice.event, about)
            else:
                self._result.matched += 1

    def _compare_destinations(self, recording: LiveRecording) -> None:
        within = self._within

        def is_wanted(verdict: Verdict) -> bool:
            _, home, root = EventId.parse(verdict.root)
            return home in self._partitions and within.holds(verdict.time, root)

        for kind, event, detail in recording.check_destinations(is_wanted, self._scratch.folder):
            if kind in (MATCHED, PENDING, GONE):
                self._result.deliveries[kind] = self._result.deliveries.get(kind, 0) + 1
            else:
                self._report(kind, event, detail)

    def _report(self, kind: str, event: str | None, detail: str) -> None:
        self._result.mismatches += 1
        self._result.findings.append(Mismatch(kind, event, detail))


def _rests_on_the_unknown(partition: _Partition, entry: Entry, copies: list[VerdictDigest]) -> bool:
    stamp = stamp_of(entry)
    roots = [copy.root for copy in copies] + ([stamp.cause.root] if stamp and stamp.cause else [])
    return any(map(partition.is_unknown, roots))


def _differences(suspect: _Suspect, stored: Stored) -> Iterator[str]:
    """The names of the fields, and the values of those that can hold no payload."""
    try:
        theirs, ours = decode_verdict(stored.value), decode_verdict(suspect.value)
    except FormatError:
        yield "its value, which cannot be read"
        return
    for name in Verdict.__struct_fields__:
        found, expected = getattr(theirs.verdict, name), getattr(ours.verdict, name)
        if found != expected:
            is_brief = not isinstance(found or expected, Struct)
            yield f"{name} ({found}, and should be {expected})" if is_brief else name
    unlike = {
        "its topic": ruling_in(stored.place.topic) != ours.verdict.verdict,
        "its record": theirs.record != ours.record,
        "its key": stored.key != suspect.key,
        "its headers": sorted(our_headers(stored.headers), key=str)
        != sorted(lineage_headers(suspect.expected, None), key=str),
        "having a token": (theirs.token is None) != (ours.token is None),
    }
    yield from (name for name, differs in unlike.items() if differs)


def _where(place: tuple[str, int, int, int]) -> str:
    return f"{place[0]}[{place[1]}]@{place[2]}"
