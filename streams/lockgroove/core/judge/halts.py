"""What runtimes are told: where to start no more calls, and which lineages have stopped."""

from lockgroove.core.grants.terms import allowance_id
from lockgroove.core.judge.budgets import FOR_THE_LINEAGE, BudgetCheck
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Lineage, State, Stopping, cancellation_key, stopping_key
from lockgroove.core.model.enums import BUDGETS, HALTS, AlarmKind, Reason, Ruling
from lockgroove.core.model.journal import Cancellation
from lockgroove.core.model.verdict import Evidence, Halt, HaltKind, Signal, Verdict

MOST_REFUSALS = 100
"""How many a lineage's stop names, so that its size does not grow with a fan-out."""

_STOPS = {*BUDGETS, Reason.CANCELLED} - {Reason.SUBJECT_LIMIT, Reason.RATE}


def follow(
    case: Case, check: BudgetCheck, verdict: Verdict | None, raised: list[Signal]
) -> tuple[Halt, ...]:
    """The halts that follow from a record, given its verdict and its signals."""
    state, lineage, wiring = case.state, case.lineage, case.stamp.wiring
    if not (check.overruns or lineage.has_untold_stop or (verdict and verdict.reason)):
        return ()
    halts = [_no_calls(case, one.budget) for one in check.fresh if _is_news(case, one.budget)]
    if verdict and verdict.verdict is Ruling.EXHAUSTED and verdict.reason in _STOPS:
        assert verdict.evidence, "a refusal has evidence"
        note_stop(state, lineage, verdict.evidence, wiring, verdict.event)
    elif case.wiring.mode == "enforce":
        for signal in raised:
            is_spent = signal.kind is AlarmKind.EXHAUSTION and signal.reason in check.overruns
            if is_spent and signal.reason in FOR_THE_LINEAGE and signal.evidence:
                note_stop(state, lineage, signal.evidence, wiring)
    return (*halts, *tell_of_stop(state, lineage, case.offset))


def note_stop(
    state: State, lineage: Lineage, evidence: Evidence, wiring: str, refused: str | None = None
) -> None:
    """Each wiring that took part is to be told, once."""
    stopping = state.read(stopping_key(lineage.root), Stopping) or Stopping()
    names = filter(None, (lineage.source, *lineage.shares, wiring))
    involved = dict.fromkeys(map(state.policy.current_name, names))
    untold = [one for one in involved if one not in stopping.told and one not in stopping.untold]
    has_room = bool(refused) and len(stopping.refused) < MOST_REFUSALS
    if not (untold or (has_room and stopping.untold)):
        return
    stopping.untold += untold
    stopping.evidence = stopping.evidence or evidence
    if refused and has_room:
        stopping.refused[refused] = evidence.reason
    lineage.has_untold_stop = True
    state.write(stopping_key(lineage.root), stopping)


def tell_of_stop(state: State, lineage: Lineage, offset: int) -> tuple[Halt, ...]:
    """It waits for the tries that are open, as their output may be withheld too."""
    if lineage.open_tries or not lineage.has_untold_stop:
        return ()
    stopping = state.read(stopping_key(lineage.root), Stopping)
    assert stopping, "an untold stop is stored"
    assert stopping.evidence, "an untold stop has evidence"
    lineage.has_untold_stop = False
    state.write(stopping_key(lineage.root), Stopping(told=stopping.told + stopping.untold))
    cancelled = state.read(cancellation_key(lineage.root), Cancellation)
    halt = Halt(
        kind=HaltKind.STOPPED,
        reason=Reason.CANCELLED if cancelled else stopping.evidence.reason,
        root=state.event_id(lineage.root),
        event=state.event_id(offset),
        time=state.header.time,
        by=cancelled.by if cancelled else None,
        why=cancelled.why if cancelled else None,
        wirings=tuple(stopping.untold),
        refused=stopping.refused,
        evidence=stopping.evidence,
    )
    return (halt,)


def forget_who_was_told(state: State, lineage: Lineage) -> None:
    """A lineage that a grant sets going can stop a second time."""
    if stopping := state.read(stopping_key(lineage.root), Stopping):
        stopping.told = []
        state.write(stopping_key(lineage.root), stopping)


def _is_news(case: Case, budget: Reason) -> bool:
    if budget is Reason.ACCOUNT and case.account:  # It is found to be over its cap again and again.
        return case.has_spent and bool(case.account.excess(with_an_event=False))
    return budget in HALTS


def _no_calls(case: Case, budget: Reason) -> Halt:
    account = case.account if budget is Reason.ACCOUNT else None
    return Halt(
        kind=HaltKind.NO_CALLS,
        reason=budget,
        root=case.state.event_id(case.lineage.root),
        event=case.state.event_id(case.offset),
        time=case.now,
        allowance=allowance_id(case.attempt.grant) if case.attempt else None,
        account=case.lineage.account.hex() if account else None,
        until=account.within_cap_at() if account else None,
    )
