"""What an `on_exhausted` hook is given, and how it is called."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Self

from lockgroove.core.model.durations import as_datetime
from lockgroove.core.model.enums import NOTES, Reason, Ruling
from lockgroove.core.model.journal import EventId, stamp_of
from lockgroove.core.model.names import Names
from lockgroove.core.model.verdict import Evidence, Halt, HaltKind, Verdict
from lockgroove.engine.ports import Fetch
from lockgroove.runtime.event import Event
from lockgroove.runtime.timeouts import Finish, run_to_its_end
from lockgroove.wire.envelopes import Judged
from lockgroove.wire.framing import decode_journal_record
from lockgroove.wire.records import RawRecord

HOOKS_NEED_VERSION_2 = (
    "`on_exhausted` needs deployment version 2; see `lockgroove apply --upgrade --dry-run`"
)


@dataclass(frozen=True, kw_only=True)
class Exhaustion:
    """A lineage that has stopped. It holds no token, so nothing can be sent into that lineage."""

    root: str
    reason: str
    time: datetime
    evidence: Evidence
    """The counters and each wiring's share, as they stood when it first met its limit."""
    root_event: Event | None
    """The event that started it. None once the journal has deleted that."""
    withheld: tuple[Event, ...]
    """The outputs that were refused."""
    skipped: tuple[Event, ...]
    """A record for each call that was not made or was cut short. `cause` is the call's event."""
    cancelled_by: str | None
    cancelled_because: str | None

    @classmethod
    def of(cls, halt: Halt, names: Names, fetch: Fetch) -> Self:
        assert halt.evidence, "a stop has evidence"
        ids = {EventId.parse(one)[1:]: one for one in (halt.root, *halt.refused)}
        found = fetch(((names.journal, partition), offset) for partition, offset in ids)
        events = [_event(ids[raw.partition, raw.offset], raw, halt) for raw in found]
        refused = [one for one in events if one.event_id in halt.refused]
        return cls(
            root=halt.root,
            reason=str(halt.reason),
            time=as_datetime(halt.time),
            evidence=halt.evidence,
            root_event=next((one for one in events if one.event_id == halt.root), None),
            withheld=tuple(one for one in refused if one.type not in NOTES),
            skipped=tuple(one for one in refused if one.type in NOTES),
            cancelled_by=halt.by,
            cancelled_because=halt.why,
        )


HookFunction = Callable[[Exhaustion], Awaitable[None] | None]


@dataclass(frozen=True)
class Hook:
    wiring: str
    function: HookFunction
    retries: int
    backoff: int
    names: tuple[str, ...]
    """Each that the wiring has had, oldest first."""

    def takes(self, halt: Halt) -> bool:
        return halt.kind is HaltKind.STOPPED and any(one in halt.wirings for one in self.names)

    def call(self, exhaustion: Exhaustion, finish: Finish) -> None:
        run_to_its_end(partial(self.function, exhaustion), finish, None)


def _event(id: str, raw: RawRecord, halt: Halt) -> Event:
    entry, record = decode_journal_record(raw)
    stamp, reason = stamp_of(entry), halt.refused.get(id)
    assert stamp, "only events are roots or are refused"
    assert record, "an event has its record"
    cause = stamp.cause if id != halt.root else None
    verdict = Verdict(
        event=id,
        verdict=Ruling.EXHAUSTED if reason else Ruling.DELIVERED,
        reason=Reason(reason) if reason else None,
        detail="",
        wiring=stamp.wiring,
        owner="",
        root=halt.root,
        cause=str(EventId.parse(id)._replace(offset=cause.event)) if cause else None,
        depth=cause.depth + 1 if cause else 0,
        time=stamp.time,
        fingerprint="",
    )
    return Event.of(Judged(verdict, None, record))
