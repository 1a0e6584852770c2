"""What one runtime has heard of lineages and accounts in which no call may start."""

from collections import OrderedDict
from typing import NamedTuple

from lockgroove.core.grants.terms import allowance_id
from lockgroove.core.model.enums import Reason
from lockgroove.core.model.journal import EventId
from lockgroove.core.model.verdict import Halt, HaltKind, Verdict

_MOST_REMEMBERED = 100_000


class _Heard(NamedTuple):
    reason: Reason
    offset: int
    until: int


class Halts:
    """One thread may `note` while others ask."""

    def __init__(self) -> None:
        self._heard: OrderedDict[str, _Heard] = OrderedDict()

    def note(self, halt: Halt) -> None:
        if halt.kind is not HaltKind.NO_CALLS:
            return
        key = halt.account or halt.allowance or halt.root
        known = self._heard.get(key)
        if known and known.reason is Reason.CANCELLED:
            return
        self._heard[key] = _Heard(halt.reason, EventId.parse(halt.event).offset, halt.until or 0)
        self._heard.move_to_end(key)
        if len(self._heard) > _MOST_REMEMBERED:
            self._heard.popitem(last=False)

    def reason_against(self, verdict: Verdict, now: int) -> Reason | None:
        """Why no handler should be called for this event."""
        lineage = self._heard.get(verdict.root)
        if lineage and (lineage.reason is Reason.CANCELLED or not verdict.grant):
            return lineage.reason
        if verdict.grant and (allowance := self._heard.get(allowance_id(verdict.grant))):
            return allowance.reason
        if verdict.deadline and now > verdict.deadline:  # A quiet lineage gets no halt.
            return Reason.AGE
        account = self._heard.get(verdict.account or "")
        if account is None or now >= account.until:
            return None
        # If the judge has passed an event since, the cap has been raised.
        is_older = EventId.parse(verdict.event).offset <= account.offset
        return account.reason if is_older or verdict.reason else None
