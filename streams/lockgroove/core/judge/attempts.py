"""An admitted attempt's life: its claim, its one outcome and its deadline."""

from collections.abc import Iterator
from typing import Any

from lockgroove.core.grants.crash_states import crash_state
from lockgroove.core.judge import expiry
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Attempt, Lineage, State, attempt_key, lineage_key
from lockgroove.core.model.enums import EXPECTATION, SILENT_CALL, AlarmKind, Reason
from lockgroove.core.model.phases import Denial, Phase
from lockgroove.core.model.verdict import Notice, Outcome, Signal

_ALARMING = (Phase.NOT_ACCEPTED, Phase.FAILED, Phase.ABANDONED, Phase.EXPIRED)
_CANCELLED = "its lineage was cancelled"
_NOTHING_LEFT = "the grant's other attempts have spent its allowance"


def objections(case: Case, attempt: Attempt) -> Iterator[Reason]:
    """The rows that a grant adds to the table of verdicts."""
    wiring = case.stamp.wiring
    if not case.answers_attempt:
        if attempt.phase is not Phase.ACCEPTED:  # It descends from a page.
            yield Reason.ATTEMPT_CLOSED
        elif wiring not in attempt.then and not attempt.lets_any_continue:
            yield Reason.NOT_GRANTED
    elif wiring != attempt.target:
        yield Reason.NOT_GRANTED
    elif attempt.phase is Phase.ADMITTED:
        yield Reason.NOT_CLAIMED
    elif attempt.phase is not Phase.CLAIMED and case.is_first_output:
        yield Reason.ATTEMPT_CLOSED
    elif not _accepts(attempt, case.stamp.type):
        yield Reason.NOT_ACCEPTED


def claim(case: Case, attempt: Attempt) -> Outcome:
    """The first claim in the journal wins. Every claim is answered, under its nonce."""
    state, lineage, answer = case.state, case.lineage, {"request": case.stamp.detail}
    if case.stamp.wiring != attempt.target:
        denial = Denial.NOT_THE_TARGET
    elif attempt.phase is not Phase.ADMITTED:
        denial = Denial.ALREADY_CLAIMED if attempt.phase.is_open else Denial.ATTEMPT_CLOSED
    elif lineage.is_cancelled:
        return close(state, lineage, attempt, Phase.REVOKED, why=_CANCELLED, **answer)
    elif case.allowance and _is_spent(case.allowance):
        return close(state, lineage, attempt, Phase.FAILED, why=_NOTHING_LEFT, **answer)
    else:
        expiry.cancel_deadline(state, lineage.root, attempt)
        attempt.phase = Phase.CLAIMED
        start_waiting(state, lineage, attempt, case.arrived + attempt.deadline)
        return Outcome(notices=(notice(state, lineage, attempt, due=attempt.due, **answer),))
    return Outcome(notices=(notice(state, lineage, attempt, denial=denial, **answer),))


def settle(case: Case, attempt: Attempt, reason: Reason | None) -> Outcome:
    """The first outcome in the journal is final. A page or a parked output does not count."""
    stamp = case.stamp
    if attempt.phase is not Phase.CLAIMED or stamp.wiring != attempt.target:
        return Outcome()
    if stamp.type == EXPECTATION and case.state.policy.version.stops_calls:
        return Outcome()  # The call is still under way.
    if _accepts(attempt, stamp.type) and not stamp.fault and (case.must_deliver or not reason):
        phase = Phase.ACCEPTED
    elif case.must_deliver or reason is Reason.KILL_SWITCH:
        return Outcome()
    else:
        phase = Phase.NOT_ACCEPTED if reason is Reason.NOT_ACCEPTED else Phase.FAILED
    output = None if stamp.type == SILENT_CALL else case.state.event_id(case.offset)
    return close(case.state, case.lineage, attempt, phase, output=output)


def close_if_overdue(state: State, lineage: Lineage, attempt: Attempt, now: int) -> Outcome:
    phase = crash_state(attempt.phase).when_overdue
    return close(state, lineage, attempt, phase) if phase and now > attempt.due else Outcome()


def on_deadline(state: State, root: int, offset: int) -> Outcome:
    lineage = state.read(lineage_key(root), Lineage)
    attempt = state.read(attempt_key(root, offset), Attempt)
    if lineage is None or attempt is None:
        return Outcome()
    return close_if_overdue(state, lineage, attempt, state.header.ticked)


def start_waiting(state: State, lineage: Lineage, attempt: Attempt, until: int) -> None:
    # Its token would expire first, and then the lineage, with nobody told.
    attempt.due = min(until, state.header.time + state.policy.topology.token_lifetime - 1)
    expiry.schedule_deadline(state, lineage.root, attempt)
    state.write(attempt_key(lineage.root, attempt.offset), attempt)


def close(state: State, lineage: Lineage, attempt: Attempt, phase: Phase, **facts: Any) -> Outcome:
    expiry.cancel_deadline(state, lineage.root, attempt)
    attempt.phase, lineage.open_parts = phase, max(lineage.open_parts - 1, 0)
    lineage.has_open_attempt = bool(lineage.open_parts)
    state.write(attempt_key(lineage.root, attempt.offset), attempt)
    state.write(lineage_key(lineage.root), lineage)
    signal = Signal(
        kind=AlarmKind.RECOVERY,
        wiring=attempt.target,
        owner=state.policy.wiring(attempt.target).owner,
        reason=str(phase),
        event=state.event_id(attempt.offset),
        root=state.event_id(lineage.root),
        type=attempt.type,
        time=state.header.time,
        detail=attempt.grant,
    )
    return Outcome(
        signals=(signal,) if phase in _ALARMING else (),
        notices=(notice(state, lineage, attempt, **facts),),
    )


def notice(state: State, lineage: Lineage, attempt: Attempt, **facts: Any) -> Notice:
    return Notice(
        grant=attempt.grant,
        phase=None if "denial" in facts else attempt.phase,
        time=state.header.time,
        event=state.event_id(attempt.refused),
        root=state.event_id(lineage.root),
        attempt=state.event_id(attempt.offset),
        to=attempt.target,
        **facts,
    )


def _accepts(attempt: Attempt, type: str) -> bool:
    return type in attempt.accept or attempt.accepts_any


def _is_spent(allowance: Attempt) -> bool:
    readings = (allowance.tokens, allowance.total.tokens), (allowance.cost, allowance.total.cost)
    return any(limit is not None and used > limit for limit, used in readings)
