"""The judge: the one function that the worker, `simulate`, `replay` and the test driver all call.

Its result depends on the journal record and the partition's state alone, policy included.
"""

from lockgroove.core.grants.ranges import RangeTerms, read_range_terms
from lockgroove.core.judge import (
    admission,
    attempts,
    cancellations,
    expiry,
    releases,
    revisions,
    try_notes,
)
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.events import judge_event
from lockgroove.core.judge.state import State, Switch
from lockgroove.core.model.enums import TRY_NOTES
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
            return releases.release(entry, offset, state)
        case Submission():
            state.advance(entry.time)
            if terms := _range_terms(entry, state):
                return releases.submit(entry, terms, state)
            return admission.submit(entry, offset, state)
        case Revocation():
            state.advance(entry.time)
            if terms := _range_terms(entry, state):
                return releases.revoke(entry, terms, state)
            return admission.revoke(entry, state)
        case Cancellation():
            state.advance(entry.time)
            return cancellations.cancel(entry, offset, state)
        case Tick():
            return _tick(entry, offset, state)
        case PolicyChange() if entry.number > state.policy_number:
            before = state.policy if state.policy_number else None
            state.adopt(entry)
            if before:
                revisions.record(state, before, offset)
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


def _range_terms(entry: Submission | Revocation, state: State) -> RangeTerms | None:
    return read_range_terms(entry.terms) if state.policy.version.grants_ranges else None
