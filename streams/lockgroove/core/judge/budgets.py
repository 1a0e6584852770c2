"""Charging an event to its lineage, and finding the budgets that it overruns.

No function here, or anywhere, lowers a lineage's counter or removes an overrun.
"""

from decimal import Decimal
from functools import lru_cache

from lockgroove.core.judge.case import Case
from lockgroove.core.judge.state import Overrun, Share, closed_key
from lockgroove.core.judge.windows import RateWindow, SubjectWindow
from lockgroove.core.model.amounts import ZERO, Amounts, add, format_amount, subtract
from lockgroove.core.model.durations import SECOND
from lockgroove.core.model.enums import BUDGETS, RESERVATION, Reason
from lockgroove.core.model.verdict import BudgetLeft, Spent

OWN_LIMITS = (Reason.ROUNDS, Reason.SUBJECT_LIMIT)
"""The budgets that belong to a wiring, which observe mode neither enforces nor records."""

FOR_THE_LINEAGE = (Reason.EVENTS, Reason.TOKENS, Reason.COST, Reason.AGE, Reason.BYTES)
_WINDOWS = (Reason.ACCOUNT, Reason.SUBJECT_LIMIT, Reason.RATE)
_Reading = tuple[Reason, Decimal | int, Decimal | int]


def reported(case: Case) -> Amounts:
    return Amounts(Decimal(case.stamp.spent_tokens), Decimal(case.stamp.spent_cost))


def charge(case: Case) -> None:
    """For a record that belongs to no try."""
    stamp, fixed = case.stamp, case.wiring.charge
    if stamp.spent_tokens == stamp.spent_cost == "0" and not (fixed.tokens or fixed.cost):
        return
    case.charged = fixed.amounts.plus(reported(case))
    add_spending(case, case.charged)


def add_spending(case: Case, amounts: Amounts) -> None:
    case.has_spent = True
    for share in (case.ledger.total, _own_share(case)):
        share.tokens = add(share.tokens, amounts.tokens)
        share.cost = add(share.cost, amounts.cost)
    if case.account:
        case.account.add(0, amounts)


def spent(case: Case) -> Spent | None:
    total = case.ledger.total
    if not (total.tokens or total.cost):
        return None
    return Spent(*map(format_amount, (*case.charged, total.tokens, total.cost)))


def deadline(case: Case) -> int | None:
    """A lineage that started under version 1 has no age, and nor has a grant."""
    limit, started = case.budget.age, case.lineage.started
    return started + limit if limit and started and not case.attempt else None


class BudgetCheck:
    """How the budgets stand for one event. Only `record_overruns` and `count_delivery` write."""

    def __init__(self, case: Case, *, is_counted: bool = True) -> None:
        """Only spending is tested for a note, and for an event that is not to be counted."""
        self._case = case
        self._is_counted = is_counted and not case.is_note
        self._budget = case.budget
        # Under a grant, its allowance takes the place of every budget.
        self._limits = case.allowance or self._budget
        self.subject_window: SubjectWindow | None = None
        self.rate_window: RateWindow | None = None
        has_any = case.ledger.spent or case.lineage.has_closed_branch
        self.overruns = self._recorded() if has_any else {}
        self.fresh: list[Overrun] = []
        """The overruns that this event is the first to meet."""
        self.near: list[_Reading] = []
        """The budgets that the lineage takes past 80% with this event."""

        for reading in self._readings():
            budget, used, limit = reading
            if used * 5 <= limit * 4 or budget in self.overruns:
                continue
            if used > limit:
                self._overrun(budget, limit, used)
            elif not (case.attempt or budget in case.lineage.warned or _is_first_use(reading)):
                self.near.append(reading)
        if case.account and (excess := case.account.excess(with_an_event=self._is_counted)):
            self._overrun(Reason.ACCOUNT, *excess)
        has_windows = self._budget.rate or case.wiring.subject_limit
        if has_windows and self._is_counted and not case.attempt:
            self._test_windows()

    def record_overruns(self) -> None:
        """Store the fresh overruns, which are then permanent. A window empties by itself."""
        for overrun in self.fresh:
            if overrun.budget not in _WINDOWS:
                self._record(overrun)

    def in_order(self) -> list[Reason]:
        return [budget for budget in BUDGETS if budget in self.overruns] if self.overruns else []

    def count_delivery(self) -> int | None:
        """Count the event as delivered. Returns when it may be handled, if it is paced."""
        case, window = self._case, self.rate_window
        goes_at_once = case.must_deliver or (case.is_never_held and Reason.RATE in self.overruns)
        paced = window is not None and window.wait > 0 and not goes_at_once
        if window:
            window.add(paced=paced)
        if self.subject_window:
            self.subject_window.add()
        if case.account:
            case.account.add(1)
        if not case.is_first_output:
            case.ledger.total.events += 1
            _own_share(case).events += 1
        if not case.attempt:
            case.lineage.size += case.stamp.size
        return window.start if window and paced else None

    def left(self) -> BudgetLeft:
        case, budget, spent = self._case, self._limits, self.overruns
        total = case.ledger.total
        events = 0 if spent and Reason.EVENTS in spent else max(budget.events - total.events, 0)
        return BudgetLeft(
            events if case.attempt else max(self._budget.depth - case.depth, 0),
            events,
            "0" if spent and Reason.TOKENS in spent else _remainder(budget.tokens, total.tokens),
            "0" if spent and Reason.COST in spent else _remainder(budget.cost, total.cost),
        )

    def _readings(self) -> list[_Reading]:
        """In the order of BUDGETS. Most budgets have no limit, and are left out."""
        case, limits, total = self._case, self._limits, self._case.ledger.total
        readings: list[_Reading] = []
        if case.is_first_output:
            return readings
        is_ordinary = self._is_counted and not case.attempt
        if is_ordinary:
            if (repeats := case.rules.repeats) is not None:
                readings.append((Reason.REPEATS, case.node.key.count - 1, repeats))
            readings.append((Reason.DEPTH, case.depth, self._budget.depth))
            if case.most_rounds is not None:
                readings.append((Reason.ROUNDS, case.node.rounds[case.rounds_of], case.most_rounds))
        if self._is_counted:
            readings.append((Reason.EVENTS, total.events + 1, limits.events))
        if total.tokens and limits.tokens is not None:
            readings.append((Reason.TOKENS, total.tokens, limits.tokens))
        if total.cost and limits.cost is not None:
            readings.append((Reason.COST, total.cost, limits.cost))
        if self._budget.age and (is_ordinary or self._is_timed_note()):
            readings += self._age()
        if is_ordinary and self._budget.bytes is not None:
            readings.append((Reason.BYTES, case.lineage.size + case.stamp.size, self._budget.bytes))
        return readings

    def _is_timed_note(self) -> bool:
        stamp = self._case.stamp
        return not self._is_counted and (stamp.type == RESERVATION or stamp.fault is Reason.AGE)

    def _age(self) -> tuple[_Reading, ...]:
        """In seconds."""
        case, limit = self._case, self._budget.age
        if not (limit and deadline(case)):
            return ()
        age = max(case.arrived - case.lineage.started, 0)
        return ((Reason.AGE, Decimal(age) / SECOND, Decimal(limit) / SECOND),)

    def _recorded(self) -> dict[Reason, Overrun]:
        case = self._case
        if case.is_first_output and case.state.policy.version.stops_calls:
            return {}  # Another part of a joint grant may have spent the allowance.
        recorded: list[Overrun | None] = [*case.ledger.spent]
        if case.lineage.has_closed_branch and not case.attempt:
            for budget in (Reason.DEPTH, Reason.REPEATS):
                for name in (case.stamp.wiring, *(case.wiring.renamed_from or ())):
                    recorded.append(case.state.read(self._branch_key(budget, name), Overrun))
        return {overrun.budget: overrun for overrun in recorded if overrun}

    def _record(self, overrun: Overrun) -> None:
        case = self._case
        if overrun.budget in FOR_THE_LINEAGE:
            case.ledger.spent.append(overrun)
            case.lineage.holds_refusal = True
        elif case.cause and not (
            overrun.budget in OWN_LIMITS and case.only_observes(overrun.budget)
        ):
            key = self._branch_key(overrun.budget, case.stamp.wiring)
            # The first overrun of a branch stands: `depth` must not give way to waivable `rounds`.
            if case.state.store.get(key) is None:
                case.state.write(key, overrun)
            case.lineage.has_closed_branch = case.lineage.holds_refusal = True

    def _branch_key(self, budget: Reason, wiring: str) -> bytes:
        case = self._case
        # A poll that has run out may still be followed by another event, such as "gave up".
        key = case.stamp.key if budget is Reason.REPEATS else b""
        return closed_key(case.lineage.root, case.cause_offset, wiring, key)

    def _test_windows(self) -> None:
        case, limit, rate = self._case, self._case.wiring.subject_limit, self._budget.rate
        if limit and case.stamp.subject:
            self.subject_window = SubjectWindow(case, limit)
            if self.subject_window.is_full():
                self._overrun(Reason.SUBJECT_LIMIT, limit.events, limit.events + 1)
        if rate:
            self.rate_window = RateWindow(case, rate)
            if self.rate_window.is_full():
                self._overrun(Reason.RATE, rate.events, rate.events + 1)

    def _overrun(self, budget: Reason, limit: Decimal | int, used: Decimal | int) -> None:
        overrun = Overrun(budget, format_amount(limit), format_amount(used))
        self.overruns[budget] = overrun
        self.fresh.append(overrun)


def _is_first_use(reading: _Reading) -> bool:
    """A count that may reach only 1 is at its limit as soon as it is used, and that is no news."""
    budget, used, _ = reading
    return used == 1 and budget not in (Reason.TOKENS, Reason.COST, Reason.AGE)


def _own_share(case: Case) -> Share:
    shares = case.ledger.shares
    if case.stamp.wiring not in shares:
        shares[case.stamp.wiring] = Share()
    return shares[case.stamp.wiring]


@lru_cache(maxsize=1024)
def _remainder(limit: Decimal | None, used: Decimal) -> str | None:
    return None if limit is None else format_amount(max(subtract(limit, used), ZERO))
