"""Answering a request for a reservation.

A permit is granted only if what has been spent, all that is held, and the request fit together in
every budget. So calls that keep within their permits cannot overspend, however many run at once.

The judge keeps no queue. A runtime that is told to wait asks again, so nothing is ever granted to
one that died while it waited.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from lockgroove.core.judge import signals, tries
from lockgroove.core.judge.budgets import BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Holds, Overrun, StoredCall
from lockgroove.core.judge.tries import Meter
from lockgroove.core.model.amounts import Amounts, add, format_amount
from lockgroove.core.model.enums import HALTS, Reason
from lockgroove.core.model.permits import Ask, Decision, TryReport
from lockgroove.core.model.phases import Phase
from lockgroove.core.model.verdict import BudgetLeft, Outcome, Permit


class _Room(NamedTuple):
    """One budget that a reservation must fit in."""

    budget: Reason
    limit: Decimal
    alone: Decimal
    """What would be used if this try spent all that it asks for, and no other spent any more."""
    together: Decimal
    """The same if every other spent all that it holds."""
    holds: Holds


def give_up_earlier_try(case: Case, ask: Ask, meter: Meter) -> None:
    """A new try shows that the one before it has crashed, sooner than its lease would."""
    call = tries.read_call(case) if ask.starts and not meter.record.number else None
    if call and call.latest and (earlier := Meter(case, call.latest)).record.due:
        earlier.forfeit()
        earlier.save()


def answer(case: Case, check: BudgetCheck, report: TryReport, ask: Ask, meter: Meter) -> Outcome:
    call, record = tries.read_call(case) or StoredCall(), meter.record
    if (call.is_done and ask.starts) or record.has_ended:
        return Outcome(permits=(permit(case, ask, Decision.DONE),))
    ceiling = Amounts(Decimal(ask.tokens), Decimal(ask.cost)).plus(case.wiring.charge.amounts)
    short = [room for room in _rooms(case, meter, ceiling) if room.together > room.limit]
    refusal = _halt(case, check)
    if short and ask.optional and not refusal:
        return Outcome(permits=(permit(case, ask, Decision.WAIT, short[0].budget),))
    refusal = refusal or _overrun(room for room in short if room.alone > room.limit)
    is_enforced = case.wiring.mode == "enforce" or case.lineage.is_cancelled
    if short and is_enforced and not refusal:
        refusal = _wait(meter, short)
        if not refusal:
            return Outcome(permits=(permit(case, ask, Decision.WAIT, short[0].budget),))

    # A budget that is spent has had its alarm.
    is_news = refusal and refusal.budget not in (*check.overruns, Reason.CANCELLED)
    raised = (signals.for_reservation(case, check, refusal),) if refusal and is_news else ()
    if refusal and is_enforced:
        call.refusal = refusal
        if meter.record.waited_in:
            meter.stop_waiting()
            meter.save()
        given = permit(case, ask, Decision.REFUSED, refusal.budget, call.tries)
    else:
        if ask.starts and not record.number:
            record.number = call.tries = call.tries + 1
            call.latest = meter.id
        meter.renew(report.lease)
        meter.permit(ceiling)
        meter.save()
        given = permit(case, ask, Decision.GRANTED, None, call.tries, check.left())
    tries.write_call(case, call)
    return Outcome(signals=raised, permits=(given,))


def permit(
    case: Case,
    ask: Ask,
    decision: Decision,
    reason: Reason | None = None,
    tries: int = 0,
    left: BudgetLeft | None = None,
) -> Permit:
    event_id = case.state.event_id
    return Permit(
        request=ask.request,
        decision=decision,
        reason=reason,
        time=case.now,
        wiring=case.stamp.wiring,
        root=event_id(case.lineage.root),
        event=event_id(case.cause.event) if case.cause else None,
        tries=tries,
        left=left,
    )


def _rooms(case: Case, meter: Meter, ceiling: Amounts) -> Iterator[_Room]:
    """Only those of which more is asked than the try holds already."""
    wanted, held = ceiling.beyond(meter.record.charged), meter.record.held
    account, holds = case.account, meter.holds()
    for index, name in enumerate((Reason.TOKENS, Reason.COST)):
        more = wanted.beyond(held)[index]
        scopes = [(name, case.allowance or case.budget, case.ledger.total, holds[0])]
        if account and account.limit:
            scopes.append((Reason.ACCOUNT, account.limit, account.total, holds[1]))  # type: ignore[arg-type]
        for budget, limits, total, of in scopes if more else ():
            if (limit := getattr(limits, name)) is not None:
                spent = getattr(total, name)
                together = add(add(spent, of.amounts[index]), more)
                yield _Room(budget, limit, add(spent, wanted[index]), together, of)


def _halt(case: Case, check: BudgetCheck) -> Overrun | None:
    if case.lineage.is_cancelled:
        return Overrun(Reason.CANCELLED, "", "")
    if case.attempt and case.answers_attempt and case.attempt.phase is not Phase.CLAIMED:
        return Overrun(Reason.ATTEMPT_CLOSED, "", "")
    return next((check.overruns[one] for one in HALTS if one in check.overruns), None)


def _wait(meter: Meter, short: list[_Room]) -> Overrun | None:
    """Tries that all hold some, and all wait for more, would wait for ever. The last is refused."""
    if not meter.is_holder:
        return None
    meter.wait()
    stuck = next((room for room in short if room.holds.waiting >= room.holds.holders), None)
    meter.save()
    return stuck and Overrun(stuck.budget, *map(format_amount, (stuck.limit, stuck.together)))


def _overrun(rooms: Iterator[_Room]) -> Overrun | None:
    room = next(rooms, None)
    return room and Overrun(room.budget, format_amount(room.limit), format_amount(room.alone))
