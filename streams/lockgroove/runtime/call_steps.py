"""The steps of one try: judged in memory, and charged against its reservation."""

from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from threading import Lock
from typing import Any

from lockgroove.agents.steps import read_step
from lockgroove.core.judge.steps import StepJudge
from lockgroove.core.model.amounts import Amounts
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.errors import BudgetExhausted, LoopDetected
from lockgroove.core.model.steps import Step
from lockgroove.core.model.verdict import BudgetLeft
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import AccountBudget, Wiring
from lockgroove.runtime.awaiting import is_on_a_loop
from lockgroove.runtime.reporter import Reporter

# An extension asks for as much again as the try has spent, so that few steps need one. Other calls
# may need the room, so it takes no more than this share of what is left.
_SPARE_SHARE = 8


class CallSteps:
    def __init__(
        self,
        policy: Policy,
        wiring: Wiring,
        reporter: Reporter,
        left: BudgetLeft,
        account: AccountBudget | None,
        halt: Callable[[], Reason | None],
        *,
        is_page: bool,
    ) -> None:
        """`halt` says why the call should go no further, as far as this runtime has heard."""
        self._policy, self._wiring, self._reporter = policy, wiring, reporter
        self._left, self._account, self._halt, self._is_page = left, account, halt, is_page
        self._lock = Lock()
        self.loop: tuple[Step, ...] = ()
        """The lap of the latest loop, even if the handler caught it."""

    @property
    def has_cost_limit(self) -> bool:
        return self._room[1] is not None

    def take(
        self, type: str, data: Any, subject: str | None, branch: str | None, amounts: Amounts
    ) -> None:
        """A step is always charged. A loop outranks a budget, as it does for an event."""
        refusal = None
        try:
            if any(amounts):
                self._charge(amounts)
        except BudgetExhausted as exhausted:
            refusal = exhausted
        self._apply_rules(*read_step(type, data, subject, branch))
        if not refusal and (reason := self._halt()):
            refusal = BudgetExhausted(reason, f"the lineage has stopped: {reason}")
        if refusal and not self._policy.for_type(type).rules.must_deliver:
            raise refusal

    def _apply_rules(
        self, type: str, payload: Any, subject: str | None, branch: str | None
    ) -> None:
        is_enforced = self._wiring.mode == "enforce"
        with self._lock:
            hashed, shown = self._judge.describe(type, payload, subject, branch)
            try:
                self._judge.judge(hashed, shown)
            except (LoopDetected, BudgetExhausted) as refusal:
                self.loop = refusal.steps if isinstance(refusal, LoopDetected) else self.loop
                if is_enforced:
                    raise

    def _charge(self, amounts: Amounts) -> None:
        reporter = self._reporter
        if self._is_page or self._room == (None, None):
            reporter.spend(amounts, at_once=False)
        elif reporter.has_line:
            self._reserve_and_charge(amounts)
        else:
            reporter.spend(amounts)
            for name, left, spent in zip(Amounts._fields, self._room, reporter.spent, strict=True):
                if left is not None and spent > left and self._wiring.mode == "enforce":
                    raise BudgetExhausted(name, f"the {name} budget is spent")

    def _reserve_and_charge(self, amounts: Amounts) -> None:
        reporter = self._reporter
        is_covered = False
        try:
            is_covered = reporter.covers(amounts) or reporter.try_to_hold(self._with_spare(amounts))
            if not (is_covered or is_on_a_loop()):
                reporter.reserve(amounts, top_up=True, may_wait=True)
                is_covered = True
        finally:
            reporter.spend(amounts, at_once=not is_covered)
        # The calls that it would wait for need this event loop, so it only asks whether to stop.
        if not is_covered:
            reporter.try_to_hold(Amounts())

    def _with_spare(self, amounts: Amounts) -> Amounts:
        spent = self._reporter.spent.plus(amounts)
        spare = (
            used if room is None else max(min(used, (room - used) / _SPARE_SHARE), Decimal(0))
            for used, room in zip(spent, self._room, strict=True)
        )
        return amounts.plus(Amounts(*spare))

    @cached_property
    def _judge(self) -> StepJudge:
        return StepJudge(self._policy, self._wiring.step_rule or "stall", self._wiring.stall_after)

    @cached_property
    def _room(self) -> tuple[Decimal | None, ...]:
        """The most tokens and cost that the try could spend, as of its start."""

        def least(name: str) -> Decimal | None:
            limits = getattr(self._left, name), getattr(self._account, name, None)
            return min((Decimal(one) for one in limits if one is not None), default=None)

        return tuple(map(least, Amounts._fields))
