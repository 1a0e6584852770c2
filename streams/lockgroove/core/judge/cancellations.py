"""Ending one lineage for good, at a person's request. It needs no key, as it only takes away."""

from msgspec.structs import replace

from lockgroove.core.judge import evidence, halts
from lockgroove.core.judge.state import Lineage, State, cancellation_key, lineage_key
from lockgroove.core.model.enums import AlarmKind, Reason
from lockgroove.core.model.journal import Cancellation, EventId
from lockgroove.core.model.verdict import Halt, HaltKind, Outcome, Signal


def cancel(entry: Cancellation, offset: int, state: State) -> Outcome:
    root = EventId.parse(entry.root).offset
    answer = Halt(
        kind=HaltKind.NO_CALLS,
        reason=Reason.CANCELLED,
        root=entry.root,
        event=state.event_id(offset),
        time=state.header.time,
        request=entry.request,
        by=entry.by,
        why=entry.why,
    )
    lineage = state.read(lineage_key(root), Lineage) if entry.root == state.event_id(root) else None
    if lineage is None:
        return Outcome(halts=(replace(answer, kind=HaltKind.NOT_FOUND),))
    if first := state.read(cancellation_key(root), Cancellation):
        again = replace(answer, kind=HaltKind.ALREADY_CANCELLED, by=first.by, why=first.why)
        return Outcome(halts=(again,))

    lineage.is_cancelled = True
    state.write(cancellation_key(root), entry)
    wiring = lineage.source or next(iter(lineage.shares), "")
    found = evidence.of_cancellation(entry.root, wiring, lineage)
    halts.note_stop(state, lineage, found, wiring)
    stopped = halts.tell_of_stop(state, lineage, offset)
    state.write(lineage_key(root), lineage)
    signal = Signal(
        kind=AlarmKind.EXHAUSTION,
        wiring=wiring,
        owner=state.policy.wiring(wiring).owner,
        reason=str(Reason.CANCELLED),
        event=entry.root,
        root=entry.root,
        type="",
        time=state.header.time,
        detail=entry.by,
        evidence=found,
    )
    return Outcome(signals=(signal,), halts=(answer, *stopped))


def describe(state: State, lineage: Lineage) -> str:
    entry = state.read(cancellation_key(lineage.root), Cancellation)
    assert entry, "a cancelled lineage has its cancellation"
    return f"by {entry.by}: {entry.why}"
