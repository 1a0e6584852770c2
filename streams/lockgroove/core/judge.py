"""The judge: the one function that the worker, `simulate` and the test driver all call.

Its result depends on the journal record and the partition's state alone, policy included.
"""

from collections.abc import Iterator
from typing import Any

from lockgroove.core import budgets, evidence, expiry, signals
from lockgroove.core.budgets import OWN_LIMITS, Reckoning
from lockgroove.core.case import Case
from lockgroove.core.errors import LockgrooveError
from lockgroove.core.journal import Entry, PolicyChange, Release, Stamp, SwitchChange, Tick, Ticket
from lockgroove.core.policy import NOBODY
from lockgroove.core.state import Refusal, State, Switch, lineage_key, refusal_key
from lockgroove.core.verdict import Outcome, Verdict
from lockgroove.core.words import RULING_FOR, SILENT_CALL, Reason, Ruling, Waiver


def judge(entry: Entry, offset: int, state: State) -> Outcome:
    """Judge the record at `offset` of the state's partition, and write what changes to `state`."""
    if not state.policy_number and not isinstance(entry, PolicyChange):
        raise LockgrooveError(
            f"journal partition {state.partition} has no policy before offset {offset}: "
            "its start was deleted before it was judged"
        )
    match entry:
        case Stamp():
            return _judge_event(entry, offset, state)
        case Release():
            return _release(entry, offset, state)
        case Tick(time):
            state.header.ticked = max(state.header.ticked, time)
            _advance(state, time)
            expiry.sweep(state, state.header.ticked)
        case PolicyChange() if entry.number > state.policy_number:
            state.adopt(entry)
            state.save_header()
        case SwitchChange() if entry.number > state.switch(entry.wiring).number:
            state.header.switches[entry.wiring] = Switch(entry.number, entry.stopped)
            state.save_header()
    return Outcome()


def _objections(case: Case, reckoning: Reckoning) -> Iterator[tuple[Reason, bool]]:
    """The table of verdicts. Each row that applies, and whether observe mode waives it."""
    if case.first_copy is not None:
        yield Reason.DUPLICATE, False
    if case.stamp.fault:
        yield case.stamp.fault, False
    if case.wiring is NOBODY:
        yield Reason.UNKNOWN_WIRING, False
    if fault := case.cause_fault:
        yield fault, True
    if case.is_note:
        return
    if case.state.switch(case.stamp.wiring).stopped:
        yield Reason.KILL_SWITCH, False
    if case.loops:
        yield Reason.LOOP, True
    for budget in reckoning.in_order():
        yield budget, budget in OWN_LIMITS


def _decide(case: Case, reckoning: Reckoning) -> tuple[Reason | None, Waiver | None]:
    waived = None
    for reason, waivable in _objections(case, reckoning):
        if case.must_deliver:
            return reason, Waiver.MUST_DELIVER
        if not (waivable and case.observed):
            return reason, None
        waived = waived or reason
    return waived, Waiver.OBSERVE if waived else None


def _judge_event(stamp: Stamp, offset: int, state: State, parked: int | None = None) -> Outcome:
    if stamp.time > state.header.time:
        _advance(state, stamp.time)
    case = Case(stamp, offset, state, released=parked is not None)
    if case.first_copy is not None and not case.must_deliver:
        return _turn_away_resend(case, case.first_copy)

    already_charged = case.first_copy is not None or (parked is not None and case.cause)
    if not already_charged:
        budgets.charge(case)
    reckoning = Reckoning(case)
    reason, waiver = _decide(case, reckoning)

    verdict = ticket = None
    if reason and not waiver:
        verdict = _refuse(case, reckoning, reason, parked)
    elif stamp.type != SILENT_CALL:
        verdict = _deliver(case, reckoning, reason, waiver, parked)
        ticket = Ticket(state.partition, case.lineage.root, offset, case.depth, case.now)

    raised = signals.for_verdict(case, verdict) if verdict else []
    raised += signals.for_budgets(case, reckoning, verdict)
    _remember(case)
    return Outcome(verdict, ticket, tuple(raised))


def _deliver(
    case: Case,
    reckoning: Reckoning,
    reason: Reason | None,
    waiver: Waiver | None,
    parked: int | None,
) -> Verdict:
    case.paths.add(case.node)
    not_before = reckoning.count_delivery()
    coalesced = case.must_deliver and (case.first_copy is not None or case.earlier is not None)
    return _verdict(
        case,
        Ruling.DELIVERED,
        reason,
        parked,
        waived_by=waiver,
        coalesced=coalesced,
        not_before=not_before,
        left=reckoning.left(),
    )


def _refuse(case: Case, reckoning: Reckoning, reason: Reason, parked: int | None) -> Verdict:
    found = evidence.gather(case, reckoning, reason)
    refusal = Refusal(reason, case.stamp.wiring, case.cause_offset, bytes.fromhex(found.digest))
    case.state.write(refusal_key(case.lineage.root, case.offset), refusal)
    case.lineage.holds_refusal = True
    return _verdict(case, RULING_FOR[reason], reason, parked, evidence=found)


def _turn_away_resend(case: Case, first_copy: int) -> Outcome:
    """A resend is no offence: it is not charged, and it leaves no trace in the state."""
    if case.cause is None:
        case.lineage.root = first_copy
    verdict = _verdict(case, Ruling.REJECTED, Reason.DUPLICATE, None)
    return Outcome(verdict, signals=tuple(signals.for_verdict(case, verdict)))


def _release(release: Release, offset: int, state: State) -> Outcome:
    key = refusal_key(release.root, release.event)
    refusal = state.read(key, Refusal)
    if refusal is None or refusal.reason is not Reason.KILL_SWITCH or refusal.released:
        return Outcome()
    refusal.released = True
    state.write(key, refusal)
    return _judge_event(release.stamp, offset, state, parked=release.event)


def _remember(case: Case) -> None:
    state, lineage = case.state, case.lineage
    if case.stamp.identity and case.first_copy is None:
        state.write(case.identity_key, case.offset)
        if case.cause is None:
            lineage.identity = case.stamp.identity
    lineage.active = case.now
    if case.cause is None or not lineage.has_paths:
        lineage.has_paths = True
        expiry.schedule_review(state, lineage)
    state.write(lineage_key(lineage.root), lineage)


def _advance(state: State, time: int) -> None:
    state.header.time = max(state.header.time, time)
    state.save_header()


def _verdict(
    case: Case, ruling: Ruling, reason: Reason | None, parked: int | None, **facts: Any
) -> Verdict:
    state, stamp = case.state, case.stamp
    if parked is not None:
        facts["released_from"] = state.event_id(parked)
    if case.earlier and (reason is Reason.LOOP or case.must_deliver):
        facts["repeats_event"] = state.event_id(case.earlier.offset)
        facts["cycle"] = evidence.cycle(case)
    if case.first_copy is not None:
        facts["repeats_event"] = state.event_id(case.first_copy)
    if reason is Reason.LOOP:
        facts["responsible"] = case.node.handler or stamp.wiring
        facts["responsible_owner"] = state.policy.wiring(facts["responsible"]).owner
    return Verdict(
        event=state.event_id(case.offset),
        verdict=ruling,
        reason=reason,
        detail=stamp.detail if reason is stamp.fault else "",
        wiring=stamp.wiring,
        owner=case.wiring.owner,
        root=state.event_id(case.lineage.root),
        cause=state.event_id(case.cause.event) if case.cause else None,
        depth=case.depth,
        time=case.now,
        fingerprint=stamp.fingerprint.hex(),
        **facts,
    )
