"""Judging the notes that a try sends while it runs. They get no verdict unless they are faulty."""

from lockgroove.core.judge import events, halts, permits, signals, tries
from lockgroove.core.judge.budgets import BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.expiry import LeaseEnd
from lockgroove.core.judge.state import State
from lockgroove.core.model.permits import Decision, TryReport
from lockgroove.core.model.verdict import Outcome
from lockgroove.core.policy.compiled import NOBODY


def judge_try_note(case: Case, report: TryReport) -> Outcome:
    ask = report.ask
    is_faulty = case.stamp.fault or case.wiring is NOBODY or (ask and case.cause_fault)
    if is_faulty or case.cause is None:
        outcome = events.judge_event(case)
        reason = outcome.verdict.reason if outcome.verdict else None
        answers = (permits.permit(case, ask, Decision.DONE, reason),) if ask else ()
        return outcome + Outcome(permits=answers)
    meter = tries.take_report(case, report)
    if ask:
        permits.give_up_earlier_try(case, ask, meter)
    check = BudgetCheck(case)
    check.record_overruns()
    answer = permits.answer(case, check, report, ask, meter) if ask else Outcome()
    return answer + _conclude(case, check, is_under_way=bool(meter.record.due) and not ask)


def end_lease(state: State, end: LeaseEnd, offset: int) -> Outcome:
    """A try that has fallen silent is charged all that it reserved."""
    stamp = tries.lost_report(state, end)
    case = stamp and Case(stamp, offset, state)
    if not (case and case.cause and case.stamp.report):
        return Outcome()
    meter = tries.Meter(case, case.stamp.report.id)
    meter.forfeit()
    meter.save()
    check = BudgetCheck(case)
    check.record_overruns()
    return _conclude(case, check, is_under_way=False)


def _conclude(case: Case, check: BudgetCheck, *, is_under_way: bool) -> Outcome:
    if is_under_way:
        raised = signals.for_a_try_under_way(case, check)
    else:
        raised = signals.for_budgets(case, check, None)
    halted = halts.follow(case, check, None, raised)
    events.remember(case)
    return Outcome(signals=tuple(raised), halts=halted)
