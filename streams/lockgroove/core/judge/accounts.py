"""One account's sliding window. All of its lineages have one home, so one judge counts it exactly.

Use is kept in buckets, each a thousandth of the window long, which bounds an account's state and
the work of one event. A bucket leaves the window with its latest use, so none leaves early.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from lockgroove.core.judge.state import Account, Bucket, Share, State, account_key
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts, add, subtract
from lockgroove.core.model.durations import MINUTE
from lockgroove.core.model.store import u64

REVIEW = b"a"
"""Starts the name of the timer that forgets an idle account."""

_BUCKETS = 1000


class Excess(NamedTuple):
    limit: Decimal | int
    used: Decimal | int


class AccountWindow:
    """It writes nothing until `add` or `save`."""

    def __init__(self, state: State, account: bytes, now: int) -> None:
        self._state, self._name, self._key = state, account, account_key(account)
        self.limit = state.policy.topology.account_budget
        self._per = self.limit.per if self.limit else 0
        self._account = stored = state.read(self._key, Account) or Account()
        self.total, self.holds = stored.total, stored.holds
        self._deleted_to = stored.first
        stored.time = max(stored.time, now)
        for bucket in self._buckets():
            if stored.time - bucket.time < self._per:
                break
            _take_away(self.total, bucket.share)
            stored.first += 1

    def excess(self, *, with_an_event: bool) -> Excess | None:
        return self._excess(self.total, with_an_event=with_an_event)

    def within_cap_at(self) -> int:
        """When enough spending will have left the window, if no more is added."""
        left, time = Share(0, self.total.tokens, self.total.cost), self._account.time
        for bucket in self._buckets():
            if not self._excess(left, with_an_event=False):
                break
            _take_away(left, bucket.share)
            time = bucket.time + self._per
        return time

    def add(self, events: int, amounts: Amounts = NO_AMOUNTS) -> None:
        if self.limit is None:
            return
        account, now = self._account, self._account.time
        bucket = next(self._buckets(max(account.next - 1, account.first)), None)
        if bucket is None or now - bucket.opened > self._per // _BUCKETS:
            bucket = Bucket(now, now, Share())
            account.next += 1
        bucket.time = now
        for share in (bucket.share, self.total):
            share.events += events
            share.tokens = add(share.tokens, amounts.tokens)
            share.cost = add(share.cost, amounts.cost)
        self._state.write(self._key + u64(account.next - 1), bucket)

    def save(self) -> None:
        state, account = self._state, self._account
        for number in range(self._deleted_to, account.first):
            state.store.delete(self._key + u64(number))
        self._deleted_to = account.first
        if account.first == account.next and not (self.holds.holders or account.has_review):
            state.store.delete(self._key)
            return
        if not account.has_review:
            account.has_review = True
            state.timers.set(account.time + max(self._per, MINUTE), REVIEW + self._name)
        state.write(self._key, account)

    def review(self) -> None:
        self._account.has_review = False
        self.save()

    def _excess(self, total: Share, *, with_an_event: bool) -> Excess | None:
        if (limit := self.limit) is None:
            return None
        readings = (
            (limit.tokens, total.tokens),
            (limit.cost, total.cost),
            (limit.events if with_an_event else None, total.events + 1),
        )
        over = (Excess(cap, used) for cap, used in readings if cap is not None and used > cap)
        return next(over, None)

    def _buckets(self, start: int | None = None) -> Iterator[Bucket]:
        for number in range(self._account.first if start is None else start, self._account.next):
            bucket = self._state.read(self._key + u64(number), Bucket)
            assert bucket, "an account has every bucket from its first to its last"
            yield bucket


def _take_away(total: Share, share: Share) -> None:
    total.events -= share.events
    total.tokens = subtract(total.tokens, share.tokens)
    total.cost = subtract(total.cost, share.cost)
