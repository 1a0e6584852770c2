"""The watch: groups the signals of every partition into alarms, and trips kill switches.

All signals meet in one place, which is what makes a count exact across workers. Format version 1:

    g group          AlarmGroup
    k wiring         LoopCount
    t due group      when to look at a group again
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable

from msgspec import Struct, field, msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from lockgroove.core.alarms import messages
from lockgroove.core.model.alarm import Alarm, Convergence
from lockgroove.core.model.durations import HOUR, MINUTE, SECOND, format_duration
from lockgroove.core.model.enums import UNMET_ECHO, AlarmKind, Reason
from lockgroove.core.model.journal import SwitchChange
from lockgroove.core.model.store import Store
from lockgroove.core.model.turns import NOTHING_NEW, UNCHECKED
from lockgroove.core.model.verdict import Evidence, Signal
from lockgroove.core.policy.topology import Topology
from lockgroove.core.policy.versions import require_readable
from lockgroove.core.timers import Timers

GATHER = 1 * SECOND
"""How long a new alarm waits for the rest of its burst."""
SETTLE = 5 * SECOND
REFRESH = 1 * MINUTE
"""A higher count is published once signals have paused for SETTLE, or after REFRESH."""
REMIND = 1 * HOUR
CLOSE = 10 * MINUTE
"""After this much quiet, the next signal opens a new alarm."""

_ALARMS_PER_CALL = 200
_SPARE_OFFENCES = 1000  # kept beyond the limit, for loops that a lagging partition reports late

Explain = Callable[[Evidence], Convergence | None]


class AlarmGroup(Struct, array_like=True):
    first: Signal
    count: int
    last_time: int
    heard: int
    due: int = 0
    revision: int = 0
    published_count: int = 0
    published: int = 0
    notified_count: int = 0
    notified: int = 0
    convergence: Convergence | None = None
    version: int = 1


class LoopCount(Struct, array_like=True):
    """A wiring's recent loops, since a person last moved its switch."""

    switch: int = 0
    times: list[int] = field(default_factory=list)
    version: int = 1


def group_of(signal: Signal) -> bytes:
    # Each trip, grant, cancellation and conversation is news of its own, however soon it follows.
    trip = signal.switch if signal.kind is AlarmKind.TRIP else 0
    is_one_of_a_kind = signal.kind is AlarmKind.RECOVERY or signal.reason == UNMET_ECHO
    about = signal.detail if is_one_of_a_kind else ""
    about = signal.root if signal.reason in (Reason.CANCELLED, NOTHING_NEW) else about
    about = signal.event if signal.reason == UNCHECKED else about
    cause = [signal.reason, sorted(signal.cycle), signal.waived_by, trip, about]
    # Whichever of its wirings spoke last, a conversation has one alarm.
    who = ("", "") if signal.kind is AlarmKind.REHASH else (signal.wiring, signal.owner)
    return xxh3_128_digest(msgpack.encode([signal.kind, *who, cause]))


def merge(signals: Iterable[Signal]) -> list[Signal]:
    """One signal for each group, with the group's count and every offence."""
    groups: dict[tuple[bytes, int], list[Signal]] = {}
    for signal in signals:
        groups.setdefault((group_of(signal), signal.switch), []).append(signal)
    return [
        replace(
            like[0],
            count=sum(signal.count for signal in like),
            offences=tuple(time for signal in like for time in signal.offences),
        )
        for like in groups.values()
    ]


class Watch:
    def __init__(self, store: Store, topology: Topology) -> None:
        self._store = store
        self._timers = Timers(store)
        self._topology = topology

    def hear(self, signal: Signal, now: int) -> SwitchChange | None:
        """Count a signal. Returns the trip to journal, if it was one loop too many."""
        self._count(signal, now)
        if not signal.offences or not self._trips(signal):
            return None
        limit = self._topology.kill_switch
        why = f"{limit.loops} loop{'s' * (limit.loops != 1)} within {format_duration(limit.per)}"
        trip = SwitchChange(
            wiring=signal.wiring,
            number=signal.switch + 1,
            stopped=True,
            time=now,
            by="kill switch",
            why=why,
        )
        self._count(
            replace(signal, kind=AlarmKind.TRIP, reason=Reason.KILL_SWITCH, detail=why, count=1),
            now,
        )
        return trip

    def has_open_alarm(self, signal: Signal) -> bool:
        return self._group(group_of(signal)) is not None

    def next_due(self) -> int | None:
        return self._timers.next_due()

    def publish(self, now: int, explain: Explain) -> list[Alarm]:
        """The alarms that are due."""
        alarms = []
        for due, key in self._timers.due_by(now, _ALARMS_PER_CALL):
            group = self._group(key)
            if group is None or group.count == group.published_count:
                self._timers.cancel(due, key)
                self._store.delete(b"g" + key)
                continue
            if group.revision == 0 and group.first.evidence and group.first.reason != NOTHING_NEW:
                group.convergence = explain(group.first.evidence)
            alarms.append(self._revise(group, key, now))
            self._save(key, group, due=group.heard + CLOSE)
        return alarms

    def _count(self, signal: Signal, now: int) -> None:
        key = group_of(signal)
        group = self._group(key) or AlarmGroup(replace(signal, offences=()), 0, signal.time, now)
        group.count += signal.count
        group.last_time = max(group.last_time, signal.time)
        group.heard = now
        if group.revision:
            self._save(key, group, due=min(now + SETTLE, group.published + REFRESH))
        else:
            self._save(key, group, due=group.due or now + GATHER)

    def _trips(self, signal: Signal) -> bool:
        limit, key = self._topology.kill_switch, b"k" + signal.wiring.encode()
        stored = self._store.get(key)
        tally = msgpack.decode(stored, type=LoopCount) if stored else LoopCount()
        require_readable(tally.version)
        if not limit.loops or signal.switch < tally.switch:
            return False
        times = tally.times if signal.switch == tally.switch else []
        for time in signal.offences:
            insort(times, time)
        start = max(bisect_left(times, min(signal.offences)) - limit.loops + 1, 0)
        tripped = any(
            last - first < limit.per
            for first, last in zip(times[start:], times[start + limit.loops - 1 :], strict=False)
        )
        if tripped:
            tally = LoopCount(signal.switch + 1)
        else:
            tally = LoopCount(signal.switch, times[-(limit.loops + _SPARE_OFFENCES) :])
        self._store.put(key, msgpack.encode(tally))
        return tripped

    def _revise(self, group: AlarmGroup, key: bytes, now: int) -> Alarm:
        notify = group.count >= 10 * group.notified_count or now - group.notified >= REMIND
        if notify:
            group.notified_count, group.notified = group.count, now
        group.revision += 1
        group.published_count, group.published = group.count, now
        first = group.first
        page = f"event/{first.event}" if first.event else "wirings"
        id = xxh3_64_hexdigest(key + (first.event or str(first.time)).encode())
        return Alarm(
            id=id,
            revision=group.revision,
            notify=notify,
            deployment=self._topology.name,
            kind=first.kind,
            severity=messages.severity(first),
            wiring=first.wiring,
            owner=first.owner,
            reason=first.reason,
            count=group.count,
            first_time=first.time,
            last_time=group.last_time,
            event=first.event,
            root=first.root,
            type=first.type,
            cycle=first.cycle,
            waived_by=first.waived_by,
            summary=messages.summary(first, group.count),
            advice=messages.advice(first),
            command=messages.command(first),
            link=f"{self._topology.console_url.rstrip('/')}/#/{page}?alarm={id}",
            spending=first.evidence.spending if first.evidence else (),
            convergence=group.convergence,
        )

    def _group(self, key: bytes) -> AlarmGroup | None:
        stored = self._store.get(b"g" + key)
        group = msgpack.decode(stored, type=AlarmGroup) if stored else None
        if group:
            require_readable(group.version)
        return group

    def _save(self, key: bytes, group: AlarmGroup, due: int) -> None:
        if group.due:
            self._timers.cancel(group.due, key)
        group.due = due
        self._timers.set(due, key)
        self._store.put(b"g" + key, msgpack.encode(group))
