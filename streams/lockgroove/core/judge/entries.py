"""The judge: the one function that the worker, `simulate`, `replay` and the test driver all call.

Its result depends on the journal record and the partition's state alone, policy included.
"""

from lockgroove.core.judge import admission, attempts, cancellations, expiry, try_notes
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.events import judge_event
from lockgroove.core.judge.state import State, StoredRefusal, Switch, refusal_key
from lockgroove.core.model.enums import TRY_NOTES, Reason
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.model.journal import (
    Cancellation,
    Entry,
    PolicyChange,
    Release,
    Revocation,
    Stamp,
    Submission,
    SwitchChange,
    Tick,
)
from lockgroove.core.model.verdict import Outcome


def judge(entry: Entry, offset: int, state: State) -> Outcome:
    """Judge the record at `offset` of the state's partition, and write what changes to `state`."""
    if not state.policy_number and not isinstance(entry, PolicyChange):
        raise LockgrooveError(
            f"journal partition {state.partition} has no policy before offset {offset}: "
            "its start was deleted before it was judged"
        )
    match entry:
        case Stamp():
            state.advance(entry.time)
            case = Case(entry, offset, state)
            if entry.report and entry.type in TRY_NOTES:
                return try_notes.judge_try_note(case, entry.report)
            return judge_event(case)
        case Release():
            return _release_parked(entry, offset, state)
        case Submission():
            state.advance(entry.time)
            return admission.submit(entry, offset, state)
        case Revocation():
            state.advance(entry.time)
            return admission.revoke(entry, state)
        case Cancellation():
            state.advance(entry.time)
            return cancellations.cancel(entry, offset, state)
        case Tick():
            return _tick(entry, offset, state)
        case PolicyChange() if entry.number > state.policy_number:
            state.adopt(entry)
        case SwitchChange() if entry.number > state.switch(entry.wiring).number:
            state.header.switches[entry.wiring] = Switch(entry.number, entry.stopped)
            state.save_header()
    return Outcome()


def _tick(tick: Tick, offset: int, state: State) -> Outcome:
    state.header.ticked = max(state.header.ticked, tick.time)
    state.advance(tick.time)
    state.save_header()
    outcome = Outcome()
    for due in expiry.sweep(state, state.header.ticked):
        if isinstance(due, expiry.Deadline):
            outcome += attempts.on_deadline(state, *due)
        else:
            outcome += try_notes.end_lease(state, due, offset)
    return outcome


def _release_parked(release: Release, offset: int, state: State) -> Outcome:
    key = refusal_key(release.root, release.event)
    refusal = state.read(key, StoredRefusal)
    if refusal is None or refusal.reason is not Reason.KILL_SWITCH or refusal.released:
        return Outcome()
    refusal.released = True
    state.write(key, refusal)
    time = release_time(release, state)
    if time is not None:
        state.advance(time)
    case = Case(release.stamp, offset, state, released_from=release.event, released_at=time)
    return judge_event(case)


def release_time(release: Release, state: State) -> int | None:
    """None in a version that goes by the event's first arrival."""
    if not state.policy.version.times_releases:
        return None
    # A release that was written just before the upgrade has no time of its own.
    return state.header.time if release.time is None else max(release.time, state.header.ticked)
