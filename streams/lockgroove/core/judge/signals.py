"""Which verdicts an owner should hear of."""

from itertools import islice
from typing import Any

from msgspec.structs import replace

from lockgroove.core.judge import evidence
from lockgroove.core.judge.budgets import BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Overrun, Unalarmed
from lockgroove.core.model.amounts import format_amount
from lockgroove.core.model.durations import SECOND
from lockgroove.core.model.enums import (
    BAD_REPORT,
    FAILED_CALL,
    NO_ACCOUNT,
    NO_SUBJECT,
    RULING_FOR,
    AlarmKind,
    Reason,
    Ruling,
    Waiver,
)
from lockgroove.core.model.turns import CHECK_EVERY, STALE_TURNS, UNCHECKED
from lockgroove.core.model.verdict import Signal, Verdict

_WAIT_FOR_A_REFUSAL = 5 * SECOND


def signal(case: Case, kind: AlarmKind, reason: str, wiring: str = "", **facts: Any) -> Signal:
    wiring = wiring or (case.rounds_of if reason is Reason.ROUNDS else case.stamp.wiring)
    return Signal(
        kind=kind,
        wiring=wiring,
        owner=case.state.policy.wiring(wiring).owner,
        reason=str(reason),
        event=case.state.event_id(case.offset),
        root=case.state.event_id(case.lineage.root),
        type=case.stamp.type,
        time=case.now,
        **facts,
    )


def for_verdict(case: Case, verdict: Verdict) -> list[Signal]:
    signals = []
    reason, waived_by = verdict.reason, verdict.waived_by
    if verdict.responsible:
        signals.append(_loop(case, verdict, verdict.responsible))
    if reason and RULING_FOR[reason] is Ruling.REJECTED:
        signals.append(
            signal(case, AlarmKind.REJECTION, reason, detail=verdict.detail, waived_by=waived_by)
        )
    if case.token_fault and (case.wiring.kind == "source" or case.cause):
        signals.append(signal(case, AlarmKind.IGNORED, case.token_fault))
    if case.stamp.lacks_account and case.cause is None and reason is not Reason.DUPLICATE:
        signals.append(signal(case, AlarmKind.IGNORED, NO_ACCOUNT))
    if case.wiring.subject_limit and not case.stamp.subject and _escaped_its_limit(case, verdict):
        signals.append(signal(case, AlarmKind.IGNORED, NO_SUBJECT))
    if reason is Reason.NOT_GRANTED:
        signals.append(
            signal(case, AlarmKind.RECOVERY, reason, waived_by=waived_by, detail=verdict.grant)
        )
    if reason and _met_a_limit_of_its_own(case, verdict):
        signals.append(signal(case, AlarmKind.EXHAUSTION, reason, evidence=verdict.evidence))
    if case.rules.prose and verdict.verdict is Ruling.DELIVERED and _is_due_a_reading(case):
        found = evidence.path_to(case)
        signals.append(signal(case, AlarmKind.REHASH, UNCHECKED, evidence=found))
    if verdict.not_before:
        signals.append(signal(case, AlarmKind.PACING, Reason.RATE))
    return signals


def for_budgets(case: Case, check: BudgetCheck, verdict: Verdict | None) -> list[Signal]:
    """The signals of an event or a note. A lineage is warned once of each budget."""
    signals = []
    if case.stamp.bad_report:
        signals.append(signal(case, AlarmKind.IGNORED, BAD_REPORT))
    overruns = check.fresh
    if waited := case.ledger.unalarmed:
        overruns = [*filter(None, map(check.overruns.get, waited.budgets)), *overruns]
        case.ledger.unalarmed = None
    for overrun in overruns:
        recorded = verdict.evidence if verdict and verdict.reason is overrun.budget else None
        signals.append(
            signal(
                case,
                AlarmKind.EXHAUSTION,
                overrun.budget,
                waived_by=verdict.waived_by if verdict else None,
                evidence=recorded or evidence.gather(case, check, overrun.budget),
            )
        )
    if (
        check.near
        and not check.overruns
        and (verdict is None or verdict.verdict is Ruling.DELIVERED)
    ):
        for budget, used, limit in check.near:
            case.lineage.warned.append(budget)
            detail = f"{format_amount(used)} of {format_amount(limit)}"
            detail += " seconds" * (budget is Reason.AGE)
            signals.append(signal(case, AlarmKind.NEAR_BUDGET, budget, detail=detail))
    return signals if verdict else [_about_the_cause(case, one) for one in signals]


def for_a_try_under_way(case: Case, check: BudgetCheck) -> list[Signal]:
    """An alarm is more use if it names a refused event, and the try's output is about to be one."""
    ledger = case.ledger
    if ledger.unalarmed and case.arrived - ledger.unalarmed.since >= _WAIT_FOR_A_REFUSAL:
        return for_budgets(case, check, None)
    if fresh := [one.budget for one in check.fresh if one.budget is not Reason.ACCOUNT]:
        ledger.unalarmed = ledger.unalarmed or Unalarmed(case.arrived, [])
        ledger.unalarmed.budgets += fresh
    return []


def for_reservation(case: Case, check: BudgetCheck, refusal: Overrun) -> Signal:
    raised = signal(
        case,
        AlarmKind.EXHAUSTION,
        refusal.budget,
        waived_by=Waiver.OBSERVE if case.wiring.mode == "observe" else None,
        evidence=evidence.gather(case, check, refusal.budget, refusal),
    )
    return _about_the_cause(case, raised)


def _escaped_its_limit(case: Case, verdict: Verdict) -> bool:
    """A page needs no subject, and a record that cannot be read has an alarm of its own."""
    is_exempt = case.must_deliver or case.stamp.fault or case.attempt
    return verdict.verdict is Ruling.DELIVERED and not is_exempt


def _is_due_a_reading(case: Case) -> bool:
    """The first turn of prose is, in each stretch of CHECK_EVERY events on a path."""
    if case.depth < STALE_TURNS:
        return False
    earlier = islice(case.paths.upward(case.parent), (case.depth + 1) % CHECK_EVERY)
    return not any(case.state.policy.for_type(node.type).rules.prose for node in earlier)


def _met_a_limit_of_its_own(case: Case, verdict: Verdict) -> bool:
    """A call's steps or its `Guard` can run out while the judge's counters have room."""
    return (
        case.stamp.type == FAILED_CALL
        and verdict.reason in (Reason.REPEATS, Reason.TOKENS, Reason.COST)
        and not (verdict.evidence and verdict.evidence.limit)
    )


def _about_the_cause(case: Case, raised: Signal) -> Signal:
    """A note with no verdict cannot be looked up, and the event that its call handled can."""
    if not (case.cause and case.state.policy.version.stops_calls):
        return raised
    return replace(raised, event=case.state.event_id(case.cause.event))


def _loop(case: Case, verdict: Verdict, responsible: str) -> Signal:
    wiring, switch = case.state.policy.wiring(responsible), case.state.switch(responsible)
    offends = (
        verdict.verdict is Ruling.SUPPRESSED
        and wiring.kind == "handler"
        and wiring.mode == "enforce"
        and wiring.kill_switch
        and not switch.stopped
    )
    went_on = case.is_loop_in_call and wiring.mode == "observe"
    return signal(
        case,
        AlarmKind.LOOP,
        Reason.LOOP,
        responsible,
        cycle=verdict.cycle,
        detail=verdict.detail,
        waived_by=Waiver.OBSERVE if went_on else verdict.waived_by,
        switch=switch.number,
        offences=(case.arrived,) if offends else (),
    )
