"""The loop rules and a budget for one script or agent, with no Kafka."""

import weakref
from collections.abc import Awaitable, Generator
from decimal import Decimal
from functools import reduce
from os import PathLike
from pathlib import Path
from threading import RLock
from typing import Any, Literal, Self

from lockgroove.agents.holders import Holders
from lockgroove.agents.ledger import Counters, GuardLedger, Left, MemoryLedger, Used
from lockgroove.agents.ledger_file import LedgerFile
from lockgroove.agents.steps import Amount, read_amounts, read_step
from lockgroove.core.judge.steps import StepJudge
from lockgroove.core.model.amounts import (
    NO_AMOUNTS,
    ZERO,
    Amounts,
    format_amount,
    parse_amount,
    subtract,
)
from lockgroove.core.model.errors import BudgetExhausted
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.topology import Topology
from lockgroove.text.files import read_text
from lockgroove.topology.files import parse_rules


class Guard:
    """Threads and tasks may share one, and processes may share its `state`."""

    def __init__(
        self,
        *,
        tokens: Amount | None = None,
        cost: Amount | None = None,
        steps: int | None = None,
        rule: Literal["stall", "repeat"] = "stall",
        stall_after: int = 3,
        topology: str | PathLike[str] | Topology | None = None,
        state: str | PathLike[str] | None = None,
    ) -> None:
        """`topology` gives the `[types]` tables, and the default for `tokens` and `cost`."""
        if rule not in ("stall", "repeat"):
            raise ValueError('`rule` must be "stall" or "repeat"')
        if type(stall_after) is not int or stall_after < 2:
            raise ValueError("`stall_after` must be a whole number of 2 or more")
        if steps is not None and (type(steps) is not int or steps < 0):
            raise ValueError("`steps` must be a whole number that is not negative")
        self._policy = Policy(_read_topology(topology))
        budget = self._policy.topology.budget
        self._limits = Left(
            steps, _limit("tokens", tokens, budget.tokens), _limit("cost", cost, budget.cost)
        )
        self._holders, self._lock = Holders(), RLock()
        self._ledger: GuardLedger = (
            MemoryLedger() if state is None else LedgerFile(Path(state).expanduser())
        )
        self._close = weakref.finalize(self, _let_go, self._ledger, self._holders)
        self._judge = StepJudge(self._policy, rule, stall_after, self._ledger.hash_key)
        for step in self._ledger.remembered():
            self._judge.restore(step)

    def step(
        self,
        type: str,
        data: Any = None,
        *,
        subject: str | None = None,
        tokens: Amount = 0,
        cost: Amount = 0,
        branch: str | None = None,
    ) -> None:
        """Charge one step and judge it. Raises `LoopDetected` or `BudgetExhausted`.

        A step is compared only with the earlier ones of its `branch`.
        """
        amounts = read_amounts(tokens, cost)
        with self._lock, self._ledger.change() as counters:
            was_exhausted = counters.exhausted
            if any(amounts):
                self._charge(counters, amounts)
            hashed, shown = self._judge.describe(*read_step(type, data, subject, branch))
            is_page = self._policy.for_type(type).rules.must_deliver
            counters.steps += not was_exhausted
            self._note_overrun(counters)
            if is_page or not was_exhausted:
                self._judge.judge(hashed, shown)
                self._ledger.remember(hashed)
            if not is_page:
                _require_open(counters)

    def reserve(
        self, *, tokens: Amount = 0, cost: Amount = 0, top_up: bool = False
    ) -> Awaitable[None]:
        """Raise `BudgetExhausted` unless this much more fits.

        It is held for this thread or task, until that next charges something or ends. It never
        waits, but may be awaited, so that one function can take a `Call` or a `Guard`.
        """
        amounts = read_amounts(tokens, cost)
        with self._lock, self._ledger.change() as counters:
            self._note_overrun(counters)
            _require_open(counters)
            self._holders.free_finished(counters.holds)
            holder = self._holders.current()
            held = counters.holds.get(holder, NO_AMOUNTS)
            wanted = {holder: held.at_least(amounts) if top_up else held.plus(amounts)}
            together = reduce(Amounts.plus, (counters.holds | wanted).values(), counters.spent)
            for name, needed in together._asdict().items():
                limit = getattr(self._limits, name)
                if getattr(amounts, name) and limit is not None and needed > limit:
                    figures = f"{format_amount(needed)} of {format_amount(limit)}"
                    raise BudgetExhausted(name, f"the reservation needs {figures} ({name})")
            counters.holds |= wanted
        return _Granted()

    def spend(self, *, tokens: Amount = 0, cost: Amount = 0) -> None:
        """Charge it, and free the caller's reservation. Past a budget, the next step raises."""
        amounts = read_amounts(tokens, cost)
        with self._lock, self._ledger.change() as counters:
            self._charge(counters, amounts)

    @property
    def spent(self) -> Used:
        with self._lock, self._ledger.change() as counters:
            return Used(counters.steps, *map(_plain, counters.spent))

    @property
    def budget(self) -> Left:
        """What is left."""
        (steps, *limits), (taken, *spent) = self._limits, self.spent
        amounts = (
            None if limit is None else _plain(max(subtract(limit, used), ZERO))
            for limit, used in zip(limits, spent, strict=True)
        )
        return Left(None if steps is None else max(steps - taken, 0), *amounts)

    @property
    def has_cost_limit(self) -> bool:
        return self._limits.cost is not None

    def close(self) -> None:
        """Let go of what is reserved, and of the state's file. A normal exit does so too."""
        with self._lock:
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _charge(self, counters: Counters, amounts: Amounts) -> None:
        counters.spent = counters.spent.plus(amounts)
        self._holders.free_current(counters.holds)
        self._note_overrun(counters)

    def _note_overrun(self, counters: Counters) -> None:
        limits, (tokens, cost) = self._limits, counters.spent
        if counters.exhausted:
            return
        if limits.tokens is not None and tokens > limits.tokens:
            counters.exhausted = "tokens"
        elif limits.cost is not None and cost > limits.cost:
            counters.exhausted = "cost"
        elif limits.steps is not None and counters.steps > limits.steps:
            counters.exhausted = "steps"


class _Granted:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def _require_open(counters: Counters) -> None:
    if name := counters.exhausted:
        raise BudgetExhausted(name, f"the {name} budget is spent")


def _let_go(ledger: GuardLedger, holders: Holders) -> None:
    with ledger.change() as counters:
        holders.free_all(counters.holds)
    ledger.close()


def _read_topology(given: str | PathLike[str] | Topology | None) -> Topology:
    if isinstance(given, Topology):
        return given
    return parse_rules("") if given is None else parse_rules(read_text(Path(given)), str(given))


def _limit(name: str, given: Amount | None, default: Decimal | None) -> Decimal | None:
    if given is None:
        return default
    if (limit := parse_amount(str(given))) is None:
        raise ValueError(f"`{name}` must be a finite number that is not negative")
    return limit


def _plain(amount: Decimal) -> Decimal:
    """1000, and not 1E+3."""
    return Decimal(format_amount(amount))
