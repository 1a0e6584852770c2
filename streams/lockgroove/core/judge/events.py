"""Judging one event: the table of verdicts, and the transitions that follow from each."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from lockgroove.core.judge import (
    attempts,
    budgets,
    cancellations,
    evidence,
    expiry,
    halts,
    signals,
    tries,
)
from lockgroove.core.judge.budgets import OWN_LIMITS, BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import StoredRefusal, attempt_key, lineage_key, refusal_key
from lockgroove.core.model.enums import (
    CLAIM,
    HALTS,
    RULING_FOR,
    SKIPS,
    Reason,
    Ruling,
    Waiver,
)
from lockgroove.core.model.journal import EventId, Expectation, Ticket
from lockgroove.core.model.verdict import BudgetLeft, Halt, Outcome, Signal, Verdict
from lockgroove.core.policy.compiled import NOBODY


def _objections(case: Case, check: BudgetCheck) -> Iterator[tuple[Reason, bool]]:
    """The table of verdicts. Each row that applies, and whether it is a rule of the wiring."""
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
    if case.lineage.is_cancelled:
        yield Reason.CANCELLED, False
    if case.state.switch(case.stamp.wiring).stopped:
        yield Reason.KILL_SWITCH, False
    if case.attempt:
        for reason in attempts.objections(case, case.attempt):
            yield reason, False
    if case.loops:
        yield Reason.LOOP, True
    for budget in check.in_order():
        yield budget, budget in OWN_LIMITS


def _decide(case: Case, check: BudgetCheck) -> tuple[Reason | None, Waiver | None]:
    waived = None
    for reason, is_its_own in _objections(case, check):
        if case.must_deliver:
            return reason, Waiver.MUST_DELIVER
        if not (case.only_observes(reason) and (is_its_own or _is_only_observed(case, reason))):
            return reason, None
        waived = waived or reason
    return waived, Waiver.OBSERVE if waived else None


def _is_only_observed(case: Case, reason: Reason) -> bool:
    """Observe mode cannot deliver what was not carried, and does not overrule a person's stop."""
    is_by_hand = case.lineage.is_cancelled or (
        reason is Reason.KILL_SWITCH and not case.state.switch(case.stamp.wiring).tripped
    )
    return case.is_never_held and case.stamp.fault is not Reason.TOO_LARGE and not is_by_hand


def judge_event(case: Case) -> Outcome:
    if case.first_copy is not None and not case.is_never_held:
        return _turn_away_resend(case, case.first_copy)
    if not (case.attempt and case.answers_attempt):
        return _rule(case)
    # The deadline is the deadline, whether or not a tick has come by to call it.
    outcome = attempts.close_if_overdue(case.state, case.lineage, case.attempt, case.arrived)
    if case.stamp.type == CLAIM and not case.stamp.fault:
        remember(case)
        return outcome + attempts.claim(case, case.attempt)
    outcome += _rule(case)
    reason = outcome.verdict.reason if outcome.verdict else None
    return outcome + attempts.settle(case, case.attempt, reason)


def remember(case: Case) -> None:
    """Store the lineage as this event leaves it."""
    state, lineage = case.state, case.lineage
    if case.expired:
        expiry.purge_paths(state, case.expired)
    if case.stamp.identity and case.first_copy is None:
        state.write(case.identity_key, case.offset)
        if case.cause is None:
            lineage.identity = case.stamp.identity
    lineage.active = case.now
    if case.cause is None or not lineage.has_paths:
        lineage.has_paths = True
        expiry.schedule_review(state, lineage)
    state.write(lineage_key(lineage.root), lineage)
    if case.attempt:
        state.write(attempt_key(lineage.root, case.attempt.offset), case.attempt)
    if case.allowance and case.allowance is not case.attempt:
        state.write(attempt_key(lineage.root, case.allowance.offset), case.allowance)
    if case.account:
        case.account.save()


def _rule(case: Case) -> Outcome:
    _charge(case)
    check = BudgetCheck(case)
    check.record_overruns()
    reason, waiver = _decide(case, check)

    verdict = ticket = None
    if reason and not waiver:
        verdict = _refuse(case, check, reason)
    elif not case.is_note:
        verdict = _deliver(case, check, reason, waiver)
        ticket = Ticket(case.state.partition, case.lineage.root, case.offset, case.depth, case.now)

    raised = signals.for_verdict(case, verdict) if verdict else []
    raised += signals.for_budgets(case, check, verdict)
    halted = (
        halts.follow(case, check, verdict, raised) if case.state.policy.version.stops_calls else ()
    )
    remember(case)
    went_out = case.stamp.expects and (waiver or not reason)
    expectations = _expectations(case, verdict, ticket) if went_out else ()
    return Outcome(verdict, ticket, tuple(raised), (), expectations, (), halted)


def _charge(case: Case) -> None:
    stamp = case.stamp
    if case.released_from is not None and case.cause:  # It was charged when it was refused.
        return
    if stamp.report and case.cause:
        tries.take_report(case, stamp.report)
    elif case.first_copy is None and not case.is_free:
        budgets.charge(case)


def _expectations(
    case: Case, verdict: Verdict | None, ticket: Ticket | None
) -> tuple[Expectation, ...]:
    """An echo descends from the event itself, and a webhook from the event that a note is about."""
    cause, through = (ticket, None) if verdict else (case.cause, case.stamp.wiring)
    time = (verdict and verdict.not_before) or case.arrived
    return tuple(Expectation(one, cause, time, through) for one in case.stamp.expects if cause)


def _deliver(
    case: Case, check: BudgetCheck, reason: Reason | None, waiver: Waiver | None
) -> Verdict:
    case.paths.add(case.node)
    not_before = check.count_delivery()
    if case.most_rounds or case.rules.repeats is not None:
        case.lineage.counts_laps = case.state.policy.version.remembers_slow_steps
    verdict = _verdict(case, Ruling.DELIVERED, reason, check.left())
    coalesced = case.must_deliver and (case.first_copy is not None or case.earlier is not None)
    deadline = budgets.deadline(case)
    if waiver or coalesced or not_before is not None or deadline:
        return replace(
            verdict, waived_by=waiver, coalesced=coalesced, not_before=not_before, deadline=deadline
        )
    return verdict


def _refuse(case: Case, check: BudgetCheck, reason: Reason) -> Verdict:
    if reason in SKIPS:  # It is only the record of a call that was not made.
        return _verdict(case, Ruling.REJECTED, reason)
    call = tries.read_call(case) if case.is_note and case.cause and reason in HALTS else None
    unfitting = call.refusal if call and call.refusal and call.refusal.budget is reason else None
    found = evidence.gather(case, check, reason, unfitting)
    digest = bytes.fromhex(found.digest)
    refusal = StoredRefusal(reason, case.stamp.wiring, case.cause_offset, case.depth, digest)
    if case.state.policy.version.grants_ranges:
        refusal.time = case.now
    case.state.write(refusal_key(case.lineage.root, case.offset), refusal)
    case.lineage.holds_refusal = True
    return replace(_verdict(case, RULING_FOR[reason], reason), evidence=found)


def _turn_away_resend(case: Case, first_copy: int) -> Outcome:
    """A resend is harmless, and is not charged. A try that made it anew did spend, though."""
    if case.cause is None:
        case.lineage.root = first_copy
    raised, halted = list[Signal](), tuple[Halt, ...]()
    if case.stamp.report and case.cause:
        tries.take_report(case, case.stamp.report)
        check = BudgetCheck(case, is_counted=False)
        check.record_overruns()
        raised = signals.for_budgets(case, check, None)
        halted = halts.follow(case, check, None, raised)
        remember(case)
    verdict = _verdict(case, Ruling.REJECTED, Reason.DUPLICATE)
    return Outcome(verdict, signals=(*signals.for_verdict(case, verdict), *raised), halts=halted)


def _verdict(
    case: Case, ruling: Ruling, reason: Reason | None, left: BudgetLeft | None = None
) -> Verdict:
    state, stamp = case.state, case.stamp
    verdict = Verdict(
        event=state.event_id(case.offset),
        verdict=ruling,
        reason=reason,
        detail="",
        wiring=stamp.wiring,
        owner=case.wiring.owner,
        root=state.event_id(case.lineage.root),
        cause=state.event_id(case.cause.event) if case.cause else None,
        depth=case.depth,
        time=case.now,
        fingerprint=stamp.fingerprint.hex(),
        via=stamp.via if case.cause else None,
        spent=budgets.spent(case),
        left=left,
        claimed=stamp.wiring in state.policy.claimed,
    )
    remarks = _remarks(case, reason)
    return replace(verdict, **remarks) if remarks else verdict


def _remarks(case: Case, reason: Reason | None) -> dict[str, Any]:
    """The fields that most verdicts leave empty."""
    state, stamp = case.state, case.stamp
    facts: dict[str, Any] = {}
    if case.released_from is not None:
        facts["released_from"] = state.event_id(case.released_from)
    if case.pardon or case.attempt:
        facts["grant"] = case.pardon or (case.attempt and case.attempt.grant)
    if case.earlier and (reason is Reason.LOOP or case.must_deliver):
        facts["repeats_event"] = state.event_id(case.earlier.offset)
        facts["cycle"] = evidence.cycle(case)
    if case.first_copy is not None:
        facts["repeats_event"] = state.event_id(case.first_copy)
    if stamp.links:
        facts["links"] = tuple(
            str(EventId(state.deployment, one.home, one.event)) for one in stamp.links
        )
    if case.account:
        facts["account"] = case.lineage.account.hex()
    if reason is None:
        return facts
    if reason is Reason.LOOP:
        facts["responsible"] = case.node.handler or stamp.wiring
        facts["responsible_owner"] = state.policy.wiring(facts["responsible"]).owner
    if reason is stamp.fault:
        facts["detail"] = stamp.detail
    if reason is Reason.CANCELLED and case.lineage.is_cancelled:
        facts["detail"] = cancellations.describe(state, case.lineage)
    return facts
