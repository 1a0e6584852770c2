"""Fingerprints and judges recorded traffic under other topologies, beside the one that it had."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import islice
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from lockgroove.audit.forecast import try_releases
from lockgroove.audit.recording import Progress, ProgressMeter, Recording, Stored
from lockgroove.audit.replay import Range
from lockgroove.audit.scratch import Scratch, in_force_at
from lockgroove.core.alarms.omissions import Omission
from lockgroove.core.fingerprint.normaliser import Normaliser
from lockgroove.core.judge import judge
from lockgroove.core.judge.paths import Paths
from lockgroove.core.judge.state import Lineage, State, Switch, lineage_key
from lockgroove.core.model.enums import BUDGETS, Reason, Ruling
from lockgroove.core.model.journal import (
    Control,
    Entry,
    EventId,
    PolicyChange,
    Stamp,
    SwitchChange,
    stamp_of,
)
from lockgroove.core.model.releases import ReleaseEnding, Suppressed
from lockgroove.core.model.store import u64
from lockgroove.core.model.tokens import HASH_KEY_SIZE, Keyring, SigningKey
from lockgroove.core.model.verdict import Outcome, Verdict
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy, policy_document
from lockgroove.core.policy.topology import Topology, Wiring
from lockgroove.core.policy.versions import version_numbered
from lockgroove.wire.elements import as_unpacked
from lockgroove.wire.entries import decode_entry
from lockgroove.wire.faults import if_possible, is_unforeseen
from lockgroove.wire.payloads import comparable_payload
from lockgroove.wire.records import DECODED_HEADER, ELEMENT_HEADER, RawRecord, Record
from lockgroove.wire.registry_payloads import unframe
from lockgroove.wire.stamp import Stamper

E = TypeVar("E", Entry, Control)

_ANCESTORS_RECALLED = 64
# The record does not hold what it would take to read these again.
_KEPT_FAULTS = (
    Reason.TOO_LARGE,
    Reason.UNKNOWN_WIRING,
    Reason.UNKNOWN_SCHEMA,
    Reason.BAD_AVRO,
    Reason.BAD_UTF8,
)


class Effect(StrEnum):
    CATCHES_LOOP = "catches-loop"
    BREAKS_SPIRAL = "breaks-spiral"
    STOPS_SOONER = "stops-sooner"
    LETS_THROUGH = "lets-through"
    OTHER = "other"


class VerdictChange(Struct):
    event: str
    root: str
    type: str
    wiring: str
    depth: int
    was: Ruling
    was_reason: Reason | None
    verdict: Ruling
    reason: Reason | None
    effect: Effect = Effect.OTHER
    left_out: str = "nothing"
    """What of its payload would no longer count: `noise`, `progress`, `data` or `unknown`."""
    ran_away: bool = False
    """Whether the record shows it, or something that descends from it, to have been stopped."""
    unreached: int = 0
    """The recorded events that descend from it, and would never have happened."""
    released: bool = False
    """Whether it has since been released, and delivered."""


class WhatIf(Struct):
    records: int = 0
    incomplete: int = 0
    """Events of lineages whose start has been deleted."""
    changes: list[VerdictChange] = field(default_factory=list)
    unread: int = 0
    """Events that another `decode` or `split` cannot read again. They are left as they were."""
    parked: list[ReleaseEnding] = field(default_factory=list)
    """How each event that is still parked would end, if it were released after an `apply`."""

    def count(self, effect: Effect) -> int:
        return sum(change.effect is effect for change in self.changes)


class _Cut:
    """An event that would be refused, and what the record shows to have followed from it."""

    def __init__(
        self, change: VerdictChange, keys: set[bytes], types: set[str], omission: Omission | None
    ) -> None:
        self.change = change
        self._keys, self._types = keys, types
        self._omission = omission
        self._ran_away = _was_stopped(change.was, change.was_reason)
        self._brought_new_data = self._reached_another_type = False

    def follow(
        self, stamp: Stamp, verdict: Verdict, record: Record | None, normaliser: Normaliser
    ) -> None:
        omission = self._omission
        if record and omission and omission.wants_laps and stamp.type == self.change.type:
            with if_possible():
                omission.add_lap(normaliser.normalise(comparable_payload(record)), stamp.time)
        self.change.unreached += 1
        self._ran_away |= _was_stopped(verdict.verdict, verdict.reason)
        self._brought_new_data |= stamp.type == self.change.type and stamp.key not in self._keys
        self._reached_another_type |= stamp.type not in self._types

    def effect(self) -> Effect:
        change = self.change
        change.ran_away = self._ran_away
        if self._omission:
            change.left_out = self._omission.kind()
        if change.verdict is Ruling.EXHAUSTED:
            return Effect.STOPS_SOONER if self._ran_away else Effect.BREAKS_SPIRAL
        if change.reason is not Reason.LOOP:
            return Effect.OTHER
        went_nowhere = self._ran_away or (
            change.left_out == "noise" and not self._reached_another_type
        )
        is_loop = went_nowhere and not self._brought_new_data and change.left_out != "progress"
        if is_loop and change.left_out == "unknown":
            return Effect.OTHER
        return Effect.CATCHES_LOOP if is_loop else Effect.BREAKS_SPIRAL


def _was_stopped(ruling: Ruling, reason: Reason | None) -> bool:
    """A spent budget shows a runaway even where it was waived, as in observe mode."""
    return ruling in (Ruling.EXHAUSTED, Ruling.SUPPRESSED) or reason in BUDGETS


class _World:
    """The deployment as it would have been under one topology."""

    def __init__(self, topology: Topology, within: Range, scratch: Scratch) -> None:
        self._within, self._scratch = within, scratch
        self._policy = Policy(topology)
        # Hashes are compared only with each other, so any key will do.
        keyring = Keyring([SigningKey("", "")], bytes(HASH_KEY_SIZE))
        self._stamper = Stamper(self._policy, 0, keyring, schemas=lambda _: self._decoder)
        self._decoder = None
        self.unread = 0
        self._states: dict[int, State] = {}
        self._cuts: list[_Cut | None] = []
        self._changes: list[VerdictChange] = []
        self._let_through: dict[str, VerdictChange] = {}
        self._switch_numbers: dict[tuple[int, str], int] = {}

    def begin(self, home: int, controls: list[Control]) -> None:
        policies: list[Control] = [one for one in controls if isinstance(one, PolicyChange)]
        self._states[home] = self._scratch.state(home, list(map(self._under_this_policy, policies)))
        for switch in (one for one in controls if isinstance(one, SwitchChange)):
            self._move_switch(home, switch)

    def take(
        self, stored: Stored, entry: Entry, record: Record | None, was: Outcome, policy: Policy
    ) -> None:
        _, partition, offset, _ = stored.place
        state, stamp = self._states[partition], stamp_of(entry)
        if isinstance(entry, SwitchChange):
            self._move_switch(partition, entry)
            return
        if was.verdict and was.verdict.released_from and self._needs_no_release(state, was.verdict):
            return
        if stamp and record:
            stamp = self._restamp(stamp, record, policy.wiring(stamp.wiring))
            if stamp.cause and (same := state.store.get(b"=" + u64(stamp.cause.event))):
                stamp = replace(stamp, cause=replace(stamp.cause, event=int.from_bytes(same)))
            entry = stamp if isinstance(entry, Stamp) else replace(entry, stamp=stamp)
        if stamp and stamp.cause and (mark := state.store.get(b"?" + u64(stamp.cause.event))):
            state.store.put(b"?" + u64(offset), mark)
            if (cut := self._cuts[int.from_bytes(mark)]) and was.verdict:
                cut.follow(stamp, was.verdict, record, policy.for_type(stamp.type).normaliser)
            return

        now = judge(self._under_this_policy(entry), offset, state)
        cut = None
        if was.verdict and now.verdict and stamp and record:
            cut = self._compare(state, stamp, record, was.verdict, now.verdict, policy)
        if now.ticket and not was.ticket:
            state.store.put(b"=" + u64(offset), u64(offset))
        if was.ticket and not now.ticket:
            state.store.put(b"?" + u64(offset), u64(len(self._cuts)))
        if cut or (was.ticket and not now.ticket):
            self._cuts.append(cut)

    def changes(self) -> list[VerdictChange]:
        for cut in filter(None, self._cuts):
            cut.change.effect = cut.effect()
        return self._changes

    def _needs_no_release(self, state: State, release: Verdict) -> bool:
        """If the event was delivered here at once, what its release caused descends from that."""
        refused, offset = (
            EventId.parse(one).offset for one in (release.released_from or "", release.event)
        )
        if not (delivered := state.store.get(b"=" + u64(refused))):
            return False
        state.store.put(b"=" + u64(offset), delivered)
        change = self._let_through.get(state.event_id(int.from_bytes(delivered)))
        if change and release.verdict is Ruling.DELIVERED:
            change.released = True
        return True

    def _move_switch(self, home: int, change: SwitchChange) -> None:
        """Here a wiring has one name throughout, and each of its names has numbers of its own."""
        if change.number > self._switch_numbers.get((home, change.wiring), 0):
            self._switch_numbers[home, change.wiring] = change.number
            wiring = self._policy.current_name(change.wiring)
            self._states[home].header.switches[wiring] = Switch(change.number, change.stopped)

    def _compare(
        self, state: State, stamp: Stamp, record: Record, was: Verdict, now: Verdict, policy: Policy
    ) -> _Cut | None:
        root = int(was.root.rpartition("-")[2])
        if (was.verdict, was.reason) == (now.verdict, now.reason) or not self._within.holds(
            was.time, root
        ):
            return None
        change = VerdictChange(
            was.event,
            was.root,
            stamp.type,
            was.wiring,
            was.depth,
            was.verdict,
            was.reason,
            now.verdict,
            now.reason,
        )
        self._changes.append(change)
        if now.verdict is Ruling.DELIVERED:
            change.effect = Effect.OTHER if was.verdict is now.verdict else Effect.LETS_THROUGH
            self._let_through[was.event] = change
            return None
        lineage = state.read(lineage_key(root), Lineage)
        paths = Paths(state, lineage) if lineage and stamp.cause else None
        parent = paths.get(stamp.cause.event) if paths and stamp.cause else None
        recalled = list(islice(paths.upward(parent), _ANCESTORS_RECALLED)) if paths else []
        counted = (
            one.for_type(stamp.type).normaliser.normalise(comparable_payload(record))
            for one in (policy, self._policy)
        )
        change.left_out, omission = "noise" if was.reason is Reason.LOOP else "data", None
        if was.reason is not Reason.LOOP:
            with if_possible():
                omission = Omission(next(counted), next(counted), stamp.time)
        return _Cut(
            change,
            {stamp.key, *(node.key.digest for node in recalled)},
            {stamp.type, *(node.type for node in recalled)},
            omission,
        )

    def _restamp(self, stamp: Stamp, record: Record, recorded: Wiring) -> Stamp:
        if stamp.fault in _KEPT_FAULTS or is_unforeseen(stamp):
            return stamp
        self._decoder = record.decoded and (lambda _: record.decoded)  # type: ignore[assignment]
        headers = [(one.name, one.value) for one in record.headers]
        raw = RawRecord(
            record.topic,
            record.partition,
            record.offset,
            stamp.time,
            record.key,
            record.value,
            headers,
        )
        # Neither an element's batch nor the registry is at hand, so what they gave must serve.
        wiring, is_element = self._policy.wiring(stamp.wiring), record.header(ELEMENT_HEADER)
        was_framed = record.header(DECODED_HEADER) and unframe(raw)
        needs_registry = any(step.needs_registry for step in wiring.decode or ())
        is_unpacked = bool(is_element or was_framed or needs_registry)
        reads_otherwise = (wiring.decode, wiring.split) != (recorded.decode, recorded.split)
        if reads_otherwise and (is_unpacked or self._would_split(raw, stamp.wiring)):
            self.unread += 1
            return stamp
        if is_unpacked:
            if stamp.fault or not (is_element or record.decoded):
                return stamp
            raw = as_unpacked(raw, record, self._policy.attributes(stamp.wiring))
        # Who caused what is history, and no topology changes it.
        return replace(
            self._stamper.stamp(raw, stamp.wiring, is_unpacked=is_unpacked).stamp,
            cause=stamp.cause,
            token_fault=stamp.token_fault,
            via=stamp.via,
            through=stamp.through,
            links=stamp.links,
        )

    def _would_split(self, raw: RawRecord, wiring: str) -> bool:
        return self._stamper.stamp_each(raw, wiring)[0][0] is not raw

    def applied_to(self, state: State, time: int) -> Control:
        """The record that would make this topology the partition's policy."""
        document = policy_document(state.policy.topology, state.policy.version)
        number, deployment = state.policy_number + 1, state.deployment
        return self._under_this_policy(
            PolicyChange(
                deployment=deployment, number=number, document=document, time=time, by="", why=""
            )
        )

    def _under_this_policy(self, entry: E) -> E:
        """Each record keeps the version of its time, unless the topology needs a later one."""
        if not isinstance(entry, PolicyChange):
            return entry
        topology = self._policy.topology
        number = max(compile_policy(entry.document).version.number, topology.version_needed)
        return replace(entry, document=policy_document(topology, version_numbered(number)))


def what_if(
    recording: Recording,
    topologies: Sequence[Topology],
    within: Range,
    progress: Progress | None = None,
    *,
    released_at: int | None = None,
) -> list[WhatIf]:
    """One reading of the journal serves all the topologies.

    With `released_at`, the parked events are also tried, under the first of them.
    """
    parked: dict[str, tuple[Suppressed, Entry]] = {}
    journal, controls = within.of(recording.extent("journal")), recording.controls()
    states: dict[int, State] = {}
    records = incomplete = 0
    with Scratch() as scratch:
        worlds = [_World(topology, within, scratch) for topology in topologies]
        for stored in ProgressMeter([journal], progress).over(recording.read("journal", journal)):
            _, partition, offset, _ = stored.place
            if partition not in states:
                known = in_force_at(controls, stored.time) if journal.starts[partition] else []
                states[partition] = scratch.state(partition, known)
                for world in worlds:
                    world.begin(partition, known)
            scratch.step()
            records += 1
            entry, record = decode_entry(stored.value)
            stamp = stamp_of(entry)
            if stamp and stamp.cause and stamp.cause.root < journal.starts[partition]:
                incomplete += within.holds(stamp.time, stamp.cause.root)
                continue
            was = judge(entry, offset, states[partition])
            for world in worlds:
                world.take(stored, entry, record, was, states[partition].policy)
            if verdict := released_at and was.verdict:
                parked.pop(verdict.released_from or "", None)
                if stamp and verdict.parked and _is_within(verdict, within):
                    name = topologies[0].renames().get(verdict.wiring)
                    parked[verdict.event] = Suppressed.of(verdict, stamp.type, name), entry
        results = [WhatIf(records, incomplete, world.changes(), world.unread) for world in worlds]
        if released_at and parked:
            # An `apply` rewrites no history, so these are tried on the state as it really is.
            for partition, state in states.items():
                judge(worlds[0].applied_to(state, released_at), journal.ends[partition], state)
            waiting = sorted(parked.values(), key=lambda one: (one[0].time, one[0].id))
            results[0].parked += try_releases(states, journal.ends, waiting, released_at)
        return results


def _is_within(verdict: Verdict, within: Range) -> bool:
    return within.holds(verdict.time, EventId.parse(verdict.root).offset)
