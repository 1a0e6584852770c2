"""Whether a grant is admitted, judged against the refusal in the judge's own state."""

from decimal import Decimal
from typing import Any

from msgspec.structs import replace

from lockgroove.core.grants.terms import ANY, Terms, allowance_id, read_terms
from lockgroove.core.judge import attempts, events, halts
from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import (
    NO_EVENT,
    Attempt,
    GrantUse,
    Lineage,
    State,
    StoredRefusal,
    attempt_key,
    grant_key,
    lineage_key,
    refusal_key,
)
from lockgroove.core.model.amounts import ZERO, format_amount, parse_amount, subtract
from lockgroove.core.model.enums import RULING_FOR, UNOPENED, Reason, Ruling
from lockgroove.core.model.journal import EventId, Revocation, Stamp, Submission, Ticket
from lockgroove.core.model.phases import Denial, Phase
from lockgroove.core.model.verdict import Approval, BudgetLeft, Notice, Outcome


class _Request:
    """A readable request, and what the state holds of the lineage that it names."""

    def __init__(self, entry: Submission | Revocation, terms: Terms, state: State) -> None:
        self.terms, self.state = terms, state
        self.grant = terms.grant_id
        self.event, self.root = EventId.parse(terms.event), EventId.parse(terms.root).offset
        here = terms.event == state.event_id(self.event.offset)
        self.is_foreign = self.event.deployment != state.deployment
        self.lineage = state.read(lineage_key(self.root), Lineage) if here else None
        self.use = state.read(grant_key(self.root, self.grant), GrantUse)
        self.asked: dict[str, Any] = {"request": entry.request, "by": entry.by}

    def answer(self, **facts: Any) -> Outcome:
        about: dict[str, Any] = {
            "event": self.terms.event,
            "root": self.terms.root,
            "to": self.terms.to,
        }
        notice = Notice(
            grant=self.grant, time=self.state.header.time, **about, **self.asked, **facts
        )
        return Outcome(notices=(notice,))


def submit(entry: Submission, offset: int, state: State) -> Outcome:
    terms = read_terms(entry.terms, state.policy.version.newest_terms)
    if terms is None or entry.stamp is None:
        return _unreadable(entry, state)
    request = _Request(entry, terms, state)
    refusal = state.read(refusal_key(request.root, request.event.offset), StoredRefusal)
    if denial := _denial(request, entry, entry.stamp, refusal):
        return request.answer(denial=denial)
    assert refusal, "no evidence is a denial"
    assert request.lineage, "no evidence is a denial"

    cause = Ticket(state.partition, request.root, refusal.cause, refusal.depth - 1, entry.time)
    stamp = replace(entry.stamp, cause=None if refusal.cause == NO_EVENT else cause, identity=b"")
    if terms.to is None:
        return _release(request, refusal, stamp, offset)
    target = state.policy.current_name(terms.to)
    return _open_attempt(request, request.lineage, refusal, target, stamp, offset)


def revoke(entry: Revocation, state: State) -> Outcome:
    """Needs no signature, as it only takes authority away."""
    terms = read_terms(entry.terms, state.policy.version.newest_terms)
    if terms is None:
        return _unreadable(entry, state)
    request = _Request(entry, terms, state)
    request.asked["why"] = entry.why
    if request.lineage is None:
        denial = Denial.OTHER_DEPLOYMENT if request.is_foreign else Denial.NO_EVIDENCE
        return request.answer(denial=denial)
    if request.use is None:
        state.write(grant_key(request.root, request.grant), GrantUse(NO_EVENT))
        return request.answer(phase=Phase.REVOKED)
    if request.use.offset == NO_EVENT:
        return request.answer(denial=Denial.REVOKED)
    attempt = state.read(attempt_key(request.root, request.use.offset), Attempt)
    if attempt is None or not attempt.phase.is_open:
        return request.answer(denial=Denial.ATTEMPT_CLOSED)
    return attempts.close(state, request.lineage, attempt, Phase.REVOKED, **request.asked)


def is_releasable(reason: Reason) -> bool:
    return RULING_FOR[reason] is not Ruling.EXHAUSTED and reason is not Reason.KILL_SWITCH


def _unreadable(entry: Submission | Revocation, state: State) -> Outcome:
    notice = Notice(
        time=state.header.time, denial=Denial.BAD_GRANT, request=entry.request, by=entry.by
    )
    return Outcome(notices=(notice,))


def _denial(
    request: _Request, entry: Submission, stamp: Stamp, refusal: StoredRefusal | None
) -> Denial | None:
    terms, topology = request.terms, request.state.policy.topology
    named = request.state.policy.current_name
    if request.is_foreign:
        return Denial.OTHER_DEPLOYMENT
    if terms.approver not in topology.approvers.values():
        return Denial.UNKNOWN_APPROVER
    if not terms.is_signed(entry.signature):
        return Denial.BAD_SIGNATURE
    if entry.artifact != terms.artifact:
        return Denial.OTHER_ARTIFACT
    if refusal is None or request.lineage is None:
        return Denial.NO_EVIDENCE
    if refusal.digest.hex() != terms.evidence or refusal.wiring != terms.wiring:
        return Denial.EVIDENCE_DIFFERS
    if request.use:
        return Denial.REVOKED if request.use.offset == NO_EVENT else Denial.ALREADY_USED
    if entry.time > terms.expires:
        return Denial.EXPIRED
    if request.lineage.is_cancelled:
        return Denial.CANCELLED
    if stamp.fault or stamp.type in request.state.policy.version.notes:
        return Denial.UNREADABLE_ARTIFACT
    # The correction would be taken for one element that is decoded already.
    if refusal.reason in UNOPENED and request.state.policy.wiring(terms.wiring).split:
        return Denial.UNREADABLE_ARTIFACT
    then = (one for one in terms.then if not (one == ANY and terms.version > 1))
    if not topology.wirings.keys() >= set(map(named, (terms.to or terms.wiring, *then))):
        return Denial.UNKNOWN_WIRING
    if terms.to is None:
        if not is_releasable(refusal.reason):
            return Denial.NOT_RELEASABLE
        if request.state.switch(named(terms.wiring)).stopped:
            return Denial.WIRING_STOPPED
        return Denial.ALREADY_USED if refusal.released else None
    if topology.wirings[named(terms.to)].kind != "handler":
        return Denial.UNKNOWN_WIRING
    is_a_part = terms.joint == request.lineage.open_grant
    return Denial.ATTEMPT_OPEN if request.lineage.has_open_attempt and not is_a_part else None


def _release(request: _Request, refusal: StoredRefusal, stamp: Stamp, offset: int) -> Outcome:
    """Judge the event again, without the loop rule and the cause check. Budgets still hold."""
    state, refused = request.state, request.event.offset
    refusal.released = True
    state.write(refusal_key(request.root, refused), refusal)
    state.write(grant_key(request.root, request.grant), GrantUse(offset))
    case = Case(stamp, offset, state, released_from=refused, pardon=request.grant)
    answer = request.answer(
        phase=Phase.RELEASED, approval=_approval(request), output=state.event_id(offset)
    )
    return events.judge_event(case) + answer


def _open_attempt(
    request: _Request,
    lineage: Lineage,
    refusal: StoredRefusal,
    target: str,
    stamp: Stamp,
    offset: int,
) -> Outcome:
    state, terms = request.state, request.terms

    def allowed(name: Reason, granted: str | None) -> Decimal | None:
        if granted is not None:
            return parse_amount(granted)
        return _default_allowance(state, lineage, refusal, name)

    attempt = Attempt(
        offset=offset,
        grant=request.grant,
        refused=request.event.offset,
        type=terms.type,
        target=target,
        accept=terms.accept,
        then=terms.then,
        deadline=terms.deadline,
        events=terms.allowance.events,
        tokens=allowed(Reason.TOKENS, terms.allowance.tokens),
        cost=allowed(Reason.COST, terms.allowance.cost),
        counted_on=_first_part(request, offset),
        accepts_any=terms.version > 1 and ANY in terms.accept,
        lets_any_continue=terms.version > 1 and ANY in terms.then,
    )
    # It stands where the refused event would have stood, and counts toward nothing.
    case = Case(stamp, offset, state, released_from=attempt.refused, lineage=lineage)
    case.paths.add(replace(case.node, attempt=offset))
    lineage = case.lineage
    lineage.has_open_attempt = True
    if state.policy.version.stops_calls:
        lineage.open_parts += 1
        lineage.open_grant = allowance_id(request.grant)
        halts.forget_who_was_told(state, lineage)
    events.remember(case)
    state.write(grant_key(request.root, request.grant), GrantUse(offset))
    attempts.start_waiting(state, lineage, attempt, terms.expires)

    tokens, cost = (
        None if one is None else format_amount(one) for one in (attempt.tokens, attempt.cost)
    )
    admitted = attempts.notice(
        state,
        lineage,
        attempt,
        due=attempt.due,
        approval=_approval(request),
        depth=case.depth,
        left=BudgetLeft(attempt.events, attempt.events, tokens, cost),
        **request.asked,
    )
    ticket = Ticket(state.partition, lineage.root, offset, case.depth, case.now)
    return Outcome(ticket=ticket, notices=(admitted,))


def _default_allowance(
    state: State, lineage: Lineage, refusal: StoredRefusal, name: Reason
) -> Decimal | None:
    """What the lineage has left. Of a budget that ran short, it is the limit once more."""
    topology = state.policy.topology
    limit: Decimal | None = getattr(topology.budget_of(lineage.source), name)
    overrun = next((one for one in lineage.spent if one.budget is name), None)
    if not state.policy.version.bounds_allowances and (overrun or limit is None):
        return None
    if overrun:
        return Decimal(overrun.limit)
    if limit is None:
        return getattr(topology.account_budget, name, None) if lineage.account else None
    used = getattr(lineage.total, name)
    return limit if refusal.reason is name else max(subtract(limit, used), ZERO)


def _first_part(request: _Request, offset: int) -> int:
    """The attempt that an earlier part of the same joint grant opened, if there is one."""
    if not request.terms.joint:
        return NO_EVENT
    key = grant_key(request.root, request.terms.joint)
    if first := request.state.read(key, GrantUse):
        return first.offset
    request.state.write(key, GrantUse(offset))
    return NO_EVENT


def _approval(request: _Request) -> Approval:
    terms, approvers = request.terms, request.state.policy.topology.approvers
    return Approval(
        approver=next(name for name, key in approvers.items() if key == terms.approver),
        reason=terms.reason,
        issued=terms.issued,
        wiring=terms.wiring,
        accept=terms.accept,
        then=terms.then,
        terms=terms.canonical().decode(),
    )
