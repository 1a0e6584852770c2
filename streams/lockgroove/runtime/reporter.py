"""Tells the judge what one try of a handler spends, and asks it for permits.

Every note states the try's totals, so a note that is lost or late costs nothing once the next has
arrived. `docs/budgets.md` has the protocol.
"""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Lock
from typing import Any, NamedTuple, Protocol

from lockgroove.agents.holders import Holder
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts, format_amount
from lockgroove.core.model.durations import SECOND
from lockgroove.core.model.enums import HALTS, RESERVATION, SPENDING
from lockgroove.core.model.errors import BudgetExhausted, LockgrooveError
from lockgroove.core.model.permits import LEASE, Decision, TryEnding
from lockgroove.core.model.verdict import Permit
from lockgroove.runtime.awaiting import is_on_a_loop
from lockgroove.runtime.halts import Halts
from lockgroove.runtime.shares import Shares
from lockgroove.wire.outgoing import Outgoing

RENEW_EVERY = LEASE // 3
_ANSWER_PATIENCE = 0.5
_FIRST_WAIT, _LONGEST_WAIT = 25, 1 * SECOND
# A handler that reports each streamed token must not write a note for each.
_NOTES_SENT_AT_ONCE, _GAP_AFTER_THOSE = 20, 100
_LONGEST_BLOCK = 10 * SECOND
# In seconds of real time, even under a test driver, as the other tasks run in that.
_PATIENCE_WITH_SHARES, _LOOK_AT_SHARES, _ASK_BESIDE_SHARES = 30, 0.02, 1
_HAS_ENDED = "cannot reserve: the try has ended"
_MUST_AWAIT = (
    "this reservation has to wait, which would block the event loop; write "
    "`await call.reserve(...)`"
)

MakeNote = Callable[[str, Any, dict[str, str]], Outgoing]
"""From a note's type, its data and its attributes."""


class MustAwaitError(LockgrooveError):
    """A class of its own, as logs and alarms name only the class."""


class JudgeLine(Protocol):
    """A runtime's line to the judge."""

    @property
    def halts(self) -> Halts: ...

    def now(self) -> int: ...

    def pause(self, duration: int) -> None: ...

    def report(self, topic: str, note: Outgoing) -> None:
        """Waits a moment for the topic to have it, and never raises."""

    def ask(self, topic: str, note: Outgoing, request: str, answer: Future[Permit]) -> None: ...

    def keep_alive(self, reporter: "Reporter") -> None:
        """Call its `catch_up` often, until it is over."""


class _Question(NamedTuple):
    request: str
    data: dict[str, Any]
    answer: Future[Permit]


class Reporter:
    def __init__(
        self, line: JudgeLine | None, topic: str, make_note: MakeNote, spent: Amounts = NO_AMOUNTS
    ) -> None:
        """With no `line`, as under version 1, it only adds up what the call's outputs report."""
        self._line, self._topic, self._make_note = line, topic, make_note
        self.id = secrets.token_hex(8)
        self.spent = spent
        self.has_bad_report = False
        self.is_known = False
        """Whether the judge has been told of this try, and so must be told of its end."""
        self.is_over = False
        self._ceiling = self._reported = NO_AMOUNTS
        self._shares = Shares()
        self._question: _Question | None = None
        self._is_open = False
        self._notes = self._last_note = self._waits = 0
        self._lock, self._reserving = Lock(), Lock()

    def attributes(self) -> dict[str, str]:
        """What it has spent, for a record's headers."""
        spent = zip(("spenttokens", "spentcost"), self.spent, strict=True)
        return {name: format_amount(amount) for name, amount in spent if amount}

    @property
    def has_line(self) -> bool:
        return self._line is not None

    def spend(self, amounts: Amounts, *, at_once: bool = True) -> None:
        """Without `at_once`, it is left for `catch_up` to report."""
        with self._lock:
            self.spent = self.spent.plus(self._shares.draw(amounts))
            self._is_open |= any(amounts)
        if not (self._line and any(amounts)):
            return
        is_due = (
            self._notes < _NOTES_SENT_AT_ONCE
            or self._line.now() - self._last_note >= _GAP_AFTER_THOSE
        )
        if self.is_over or (at_once and is_due):
            self._report({})
        elif not self.is_known:
            self.is_known = True
            self._line.keep_alive(self)

    def covers(self, amounts: Amounts) -> bool:
        """Whether what it has reserved has room for that much more."""
        tokens, cost = self.spent.plus(amounts)
        return tokens <= self._ceiling.tokens and cost <= self._ceiling.cost

    def try_to_hold(self, amounts: Amounts) -> bool:
        """Top up to that much if it is there for the taking. Raises if a budget is spent."""
        line = self._line
        assert line, "requests need a line"
        if not self._reserving.acquire(blocking=False):  # That request will hear of a halt.
            return False
        try:
            self._is_open = True
            return self._ask_if_free(line, self._ceiling.at_least(self.spent.plus(amounts)))
        finally:
            self._withdraw_question()
            self._reserving.release()

    def holder(self, *, top_up: bool) -> Holder:
        """Who is about to reserve. The request itself may be made from another thread."""
        with self._lock:
            return self._shares.join(top_up=top_up)

    def reserve(
        self,
        amounts: Amounts,
        holder: Holder | None = None,
        *,
        top_up: bool,
        may_wait: bool,
        is_enforced: bool = True,
    ) -> None:
        """Returns once it may spend that much more. A step has no `holder`, as it has spent it."""
        if (line := self._line) is None:
            raise LockgrooveError(
                "reservations need deployment version 2; see `lockgroove apply --upgrade --dry-run`"
            )
        if not self._reserving.acquire(blocking=may_wait):
            raise MustAwaitError(_MUST_AWAIT)
        try:
            self._is_open = True
            may_queue = holder and top_up and may_wait and is_enforced
            if not (may_queue and self._wait_beside_shares(line, amounts)):
                ceiling = self._ceiling_for(amounts, holder, top_up=top_up)
                self._ask_until_granted(line, ceiling, may_wait=may_wait)
            with self._lock:
                if holder and not self._shares.keep(holder, amounts, top_up=top_up):
                    raise LockgrooveError(_HAS_ENDED)
        finally:
            self._withdraw_question()
            self._reserving.release()

    def charge_unfinished_work(self, *, has_failed: bool) -> None:
        """The handler has returned, and tasks that it left behind may yet spend their shares."""
        with self._lock:
            self.spent = self.spent.plus(self._shares.close(has_failed=has_failed))

    def _ceiling_for(self, amounts: Amounts, holder: Holder | None, *, top_up: bool) -> Amounts:
        spent, others = self._spent_and_topped_up()
        if not top_up:
            return self._ceiling.at_least(spent).plus(amounts)
        return self._ceiling.at_least(spent.plus(amounts).plus(others if holder else NO_AMOUNTS))

    def _spent_and_topped_up(self) -> tuple[Amounts, Amounts]:
        with self._lock:
            self.spent = self.spent.plus(self._shares.sweep())
            return self.spent, self._shares.topped_up

    def _wait_beside_shares(self, line: JudgeLine, amounts: Amounts) -> bool:
        """Whether it got the top-up while other tasks held theirs. One of those may be idle."""
        asked_for, asked = None, 0.0
        while not self.is_over:
            spent, others = self._spent_and_topped_up()
            now, alone = time.monotonic(), spent.plus(amounts)
            if not any(others) or now - self._shares.changed > _PATIENCE_WITH_SHARES:
                break
            ceiling = self._ceiling.at_least(alone.plus(others))
            if ceiling != asked_for or now - asked > _ASK_BESIDE_SHARES:
                if self._ask_if_free(line, ceiling):
                    return True
                if not self.covers(amounts):  # If it cannot fit even alone, this raises.
                    self._ask_until_granted(line, self._ceiling.at_least(alone), may_wait=True)
                asked_for, asked = ceiling, now
            time.sleep(_LOOK_AT_SHARES)
        return False

    def _ask_if_free(self, line: JudgeLine, ceiling: Amounts) -> bool:
        asked = line.now()
        while not (self.is_over or (is_on_a_loop() and line.now() - asked > _LONGEST_BLOCK)):
            if permit := self.ask(ceiling, starts=False, optional=True):
                if permit.decision is Decision.REFUSED and permit.reason in HALTS:
                    raise BudgetExhausted(permit.reason)
                return permit.decision is Decision.GRANTED
        return False

    def _ask_until_granted(self, line: JudgeLine, ceiling: Amounts, *, may_wait: bool) -> None:
        asked = line.now()
        while not self.is_over:
            permit = self.ask(ceiling, starts=False)
            if permit is None:
                if not may_wait and line.now() - asked > _LONGEST_BLOCK:
                    raise MustAwaitError(_MUST_AWAIT)
            elif permit.decision is Decision.GRANTED:
                return
            elif permit.decision is Decision.WAIT:
                if not may_wait:
                    raise MustAwaitError(_MUST_AWAIT)
                line.pause(self.next_wait())
            elif permit.reason in HALTS:
                raise BudgetExhausted(permit.reason)
            else:
                raise LockgrooveError(f"cannot reserve: {permit.reason or 'the try has ended'}")
        raise LockgrooveError(_HAS_ENDED)

    def ask(self, ceiling: Amounts, *, starts: bool, optional: bool = False) -> Permit | None:
        """The answer, or None if it has not come yet. Then ask again, for the same."""
        question = self._question
        if question is None:
            tokens, cost = map(format_amount, ceiling)
            data = {"tokens": tokens, "cost": cost, "starts": starts}
            data |= {"optional": True} if optional else {}
            question = self._question = _Question(secrets.token_hex(8), data, Future())
            self._send(question)
        if not wait([question.answer], _ANSWER_PATIENCE).done or question.answer.cancelled():
            return None
        permit, self._question = question.answer.result(), None
        if permit.decision is Decision.GRANTED:
            self._ceiling, self._is_open, self._waits = ceiling, True, 0
        return permit

    def next_wait(self) -> int:
        self._waits += 1
        return int(min(_FIRST_WAIT * 1.5 ** min(self._waits, 20), _LONGEST_WAIT))

    def catch_up(self) -> None:
        """Report what `spend` held back, and renew the lease."""
        assert self._line, "only a line keeps a reporter alive"
        is_due = self._line.now() - self._last_note >= RENEW_EVERY
        if is_due and (question := self._question):
            self._send(question)  # It may be granted at any moment, and its lease then runs.
        elif self.spent != self._reported or (is_due and self._is_open):
            self._report({})

    def finish(self) -> None:
        """It sends no more of its own accord. The call's last records end the try."""
        self.is_over = True
        self._withdraw_question()

    def end(self, ending: TryEnding) -> None:
        self.finish()
        if self.is_known or (self._line and self.has_bad_report):
            self._report({"ending": ending}, {"badreport": "true"} if self.has_bad_report else {})
            self.has_bad_report = False

    def _withdraw_question(self) -> None:
        question, self._question = self._question, None
        if question:
            question.answer.cancel()

    def _report(self, data: dict[str, Any], more: dict[str, str] | None = None) -> None:
        line, note = self._next_note(SPENDING, data, {"id": self.id} | (more or {}))
        line.report(self._topic, note)

    def _send(self, question: _Question) -> None:
        line, note = self._next_note(RESERVATION, question.data, {"id": question.request})
        line.ask(self._topic, note, question.request, question.answer)

    def _next_note(self, type: str, data: Any, own: dict[str, str]) -> tuple[JudgeLine, Outgoing]:
        line = self._line
        assert line, "notes need a line"
        with self._lock:
            was_known, self.is_known = self.is_known, True
            self._reported, self._last_note = self.spent, line.now()
            self._notes += 1
            note = self._make_note(type, data, {"tryid": self.id} | self.attributes() | own)
        if not was_known:
            line.keep_alive(self)
        return line, note
