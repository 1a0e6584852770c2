"""Judging a suppressed event again: a parked one on request, and a loop under a range grant.

A range grant goes to every partition, and each admits it for itself. The first one answers.
"""

from typing import Any

from lockgroove.core.fingerprint.patterns import any_matches
from lockgroove.core.grants.ranges import RangeTerms
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.events import judge_event
from lockgroove.core.judge.state import (
    RANGES_KEY,
    GrantedRange,
    GrantedRanges,
    State,
    StoredRefusal,
    refusal_key,
)
from lockgroove.core.model.enums import RULING_FOR, Reason, Ruling
from lockgroove.core.model.journal import Release, Revocation, Submission
from lockgroove.core.model.phases import Denial, Phase
from lockgroove.core.model.verdict import Approval, Notice, Outcome


def release(entry: Release, offset: int, state: State) -> Outcome:
    """Each event is released once. Budgets hold, whatever the grant."""
    key = refusal_key(entry.root, entry.event)
    refusal = state.read(key, StoredRefusal)
    if refusal is None or refusal.released:
        return Outcome()
    time = release_time(entry, state)
    is_parked = refusal.reason is Reason.KILL_SWITCH
    if not (is_parked if entry.grant is None else _is_granted(entry, refusal, time or 0, state)):
        return Outcome()
    refusal.released = True
    state.write(key, refusal)
    if time is not None:
        state.advance(time)
    return judge_event(
        Case(
            entry.stamp,
            offset,
            state,
            released_from=entry.event,
            released_at=time,
            pardon=entry.grant,
        )
    )


def release_time(release: Release, state: State) -> int | None:
    """None in a version that goes by the event's first arrival."""
    if not state.policy.version.times_releases:
        return None
    # A release that was written just before the upgrade has no time of its own.
    return state.header.time if release.time is None else max(release.time, state.header.ticked)


def submit(entry: Submission, terms: RangeTerms, state: State) -> Outcome:
    """It may be submitted again, to finish a release that was interrupted."""
    known = _ranges(state).get(terms.grant_id)
    if denial := _denial(entry, terms, known, state):
        return _answer(entry, terms, state, denial=denial)
    if known is None:
        # A range that reached into the future would switch the loop rule off.
        until = min(terms.until, entry.time)
        granted = GrantedRange(terms.wiring, terms.types, terms.since, until, terms.expires)
        keep(state, terms.grant_id, granted)
    approvers = state.policy.topology.approvers
    approval = Approval(
        approver=next(name for name, key in approvers.items() if key == terms.approver),
        reason=terms.reason,
        issued=terms.issued,
        wiring=terms.wiring,
        accept=(),
        then=(),
        terms=entry.terms,
    )
    return _answer(entry, terms, state, phase=Phase.RELEASED, approval=approval)


def revoke(entry: Revocation, terms: RangeTerms, state: State) -> Outcome:
    known = _ranges(state).get(terms.grant_id)
    if terms.deployment != state.deployment:
        return _answer(entry, terms, state, denial=Denial.OTHER_DEPLOYMENT, why=entry.why)
    if known and known.is_revoked:
        return _answer(entry, terms, state, denial=Denial.REVOKED, why=entry.why)
    keep(
        state, terms.grant_id, GrantedRange(terms.wiring, (), 0, 0, terms.expires, is_revoked=True)
    )
    return _answer(entry, terms, state, phase=Phase.REVOKED, why=entry.why)


def keep(state: State, grant: str, granted: GrantedRange) -> None:
    """Store a range, and drop those that have expired."""
    ranges = {id: one for id, one in _ranges(state).items() if one.expires >= state.header.time}
    state.write(RANGES_KEY, GrantedRanges(ranges | {grant: granted}))


def _ranges(state: State) -> dict[str, GrantedRange]:
    found = state.read(RANGES_KEY, GrantedRanges)
    return found.by_grant if found else {}


def _is_granted(entry: Release, refusal: StoredRefusal, now: int, state: State) -> bool:
    granted, policy, stamp = _ranges(state).get(entry.grant or ""), state.policy, entry.stamp
    if granted is None or granted.is_revoked or now > granted.expires:
        return False
    wiring = policy.current_name(granted.wiring)
    return (
        RULING_FOR[refusal.reason] is Ruling.SUPPRESSED
        and policy.current_name(refusal.wiring) == policy.current_name(stamp.wiring) == wiring
        and granted.since <= (refusal.time or stamp.time) <= granted.until
        and any_matches(granted.types or ("*",), stamp.type)
        and stamp.type not in policy.version.notes
        # It would only be parked, and have used up its release.
        and not state.switch(wiring).stopped
    )


def _denial(
    entry: Submission, terms: RangeTerms, known: GrantedRange | None, state: State
) -> Denial | None:
    topology, wiring = state.policy.topology, state.policy.current_name(terms.wiring)
    if terms.deployment != state.deployment:
        return Denial.OTHER_DEPLOYMENT
    if terms.approver not in topology.approvers.values():
        return Denial.UNKNOWN_APPROVER
    if not terms.is_signed(entry.signature):
        return Denial.BAD_SIGNATURE
    if known and known.is_revoked:
        return Denial.REVOKED
    if state.header.time > terms.expires:
        return Denial.EXPIRED
    if wiring not in topology.wirings:
        return Denial.UNKNOWN_WIRING
    return Denial.WIRING_STOPPED if state.switch(wiring).stopped else None


def _answer(
    entry: Submission | Revocation, terms: RangeTerms, state: State, **facts: Any
) -> Outcome:
    if state.partition:
        return Outcome()
    asked: dict[str, Any] = {"request": entry.request, "by": entry.by}
    return Outcome(
        notices=(Notice(grant=terms.grant_id, time=state.header.time, **asked, **facts),)
    )
