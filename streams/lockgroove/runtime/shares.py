"""What each task, thread or model request of one try has reserved, and not yet spent.

The judge knows only the try. If each task counted all of that toward its own top-up, ten at once
would spend ten times what was reserved. And a task may still be spending when the try ends.
"""

import asyncio
import threading
import time
from dataclasses import dataclass
from functools import reduce

from lockgroove.agents.holders import Holder, current_holder, has_ended
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts


@dataclass
class _Share:
    topped_up: Amounts = NO_AMOUNTS
    added: Amounts = NO_AMOUNTS
    """Reserved without `top_up`, perhaps for other tasks to use."""

    @property
    def whole(self) -> Amounts:
        return self.topped_up.plus(self.added)


class Shares:
    """Its user provides the lock."""

    def __init__(self) -> None:
        self._shares: dict[Holder, _Share] = {}
        self._is_closed = False
        self.changed = time.monotonic()

    @property
    def topped_up(self) -> Amounts:
        return reduce(Amounts.plus, (one.topped_up for one in self._shares.values()), NO_AMOUNTS)

    def join(self, *, top_up: bool) -> Holder:
        """A top-up replaces the last, which must not keep others waiting meanwhile."""
        holder = current_holder()
        share = self._shares.setdefault(holder, _Share())
        if top_up and any(share.topped_up):
            share.topped_up, self.changed = NO_AMOUNTS, time.monotonic()
        return holder

    def keep(self, holder: Holder, amounts: Amounts, *, top_up: bool) -> bool:
        """False if the try has ended meanwhile."""
        share = self._shares.get(holder)
        if share and not (self._is_closed or has_ended(holder)):
            if top_up:
                share.topped_up, self.changed = amounts, time.monotonic()
            else:
                share.added = share.added.plus(amounts)
        return not self._is_closed

    def draw(self, amounts: Amounts) -> Amounts:
        """Take an expense from the current share. Returns what of it has not been charged yet."""
        holder = current_holder() if self._shares else ""
        if (share := self._shares.get(holder)) is None:
            return amounts
        uncharged = amounts.beyond(share.whole) if self._is_closed else amounts
        share.added = share.added.beyond(amounts.beyond(share.topped_up))
        share.topped_up, self.changed = share.topped_up.beyond(amounts), time.monotonic()
        if isinstance(holder, str):  # A model request is charged only once.
            del self._shares[holder]
        return uncharged

    def sweep(self) -> Amounts:
        """Free the shares of those that have ended. Returns what is to be charged.

        A cancelled task may have been billed for a request that it gave up on.
        """
        ended = {one: self._shares.pop(one) for one in list(filter(has_ended, self._shares))}
        if any(any(share.topped_up) for share in ended.values()):
            self.changed = time.monotonic()
        cancelled = (
            share.whole
            for one, share in ended.items()
            if isinstance(one, asyncio.Task) and one.cancelled() and not self._is_closed
        )
        return reduce(Amounts.plus, cancelled, NO_AMOUNTS)

    def close(self, *, has_failed: bool) -> Amounts:
        """Returns what is to be charged for work that is still under way.

        A thread may only be idle in a pool, so it is taken to be at work only after a failure.
        """
        cancelled, self._is_closed = self.sweep(), True
        self._shares = {
            one: share
            for one, share in self._shares.items()
            if not isinstance(one, threading.Thread)
            or (has_failed and one is not threading.current_thread())
        }
        return reduce(Amounts.plus, (one.whole for one in self._shares.values()), cancelled)
