"""What each task or thread of one try has topped up to, and not yet spent.

They share the try's reservation. If each counted all of it toward its own top-up, ten at once would
spend ten times what was reserved.
"""

from functools import reduce

from lockgroove.agents.holders import Holders
from lockgroove.core.model.amounts import NO_AMOUNTS, Amounts


class TopUps:
    """Its user provides the lock."""

    def __init__(self) -> None:
        self._holders = Holders()
        self._holds: dict[str, Amounts] = {}

    def join(self) -> str:
        """Names the current task or thread, as its request is made from another."""
        self._holders.free_finished(self._holds)
        holder = self._holders.current()
        self._holds.setdefault(holder, NO_AMOUNTS)
        return holder

    def of_others(self, holder: str) -> Amounts:
        others = (held for name, held in self._holds.items() if name != holder)
        return reduce(Amounts.plus, others, NO_AMOUNTS)

    def keep(self, holder: str, amounts: Amounts) -> None:
        if holder in self._holds:  # or it ended while it waited
            self._holds[holder] = amounts

    def draw(self, amounts: Amounts) -> None:
        self._holders.draw_current(self._holds, amounts)
