"""What `recover grant --whole-lineage` would take, worked out from the index alone.

`recovery.outstanding` has the same rules, for refusals that have been read whole.
"""

from typing import NamedTuple

from lockgroove.audit.history import History
from lockgroove.audit.index import ATTEMPT, Row
from lockgroove.core.model.enums import ABOUT_A_CALL, BUDGETS, Reason, Ruling
from lockgroove.core.model.phases import Phase

_UNDER_WAY_OR_DONE = (Phase.ADMITTED, Phase.CLAIMED, Phase.ACCEPTED)


class WorkLeft(NamedTuple):
    refusals: list[Row]
    """The latest for each piece of work that no attempt has taken."""
    taken: set[Row]
    """The refusals whose work an attempt is doing, or has done."""
    attempts: int


def work_left(history: History, row: Row) -> WorkLeft:
    attempts: dict[int | None, Row] = {}
    work: dict[int | None, tuple[str, int | None]] = {}
    refused = []
    for one in history.index.lineage(row.home, row.root):
        if one.verdict == ATTEMPT:
            attempts[one.offset] = one
        elif one.verdict != Ruling.DELIVERED:
            refused.append(one)
            work[one.offset] = one.wiring, one.offset
            if one.type in ABOUT_A_CALL:  # An attempt that fails is still its refusal's work.
                attempt = attempts.get(one.cause)
                work[one.offset] = (attempt and work.get(attempt.cause)) or (one.wiring, one.cause)
    settled = {
        work.get(one.cause)
        for one in attempts.values()
        if (grant := history.grant_of(one)) and grant.phase in _UNDER_WAY_OR_DONE
    }
    taken = {one for one in refused if work[one.offset] in settled}
    due = (one for one in refused if one.reason in (*BUDGETS, Reason.HANDLER_FAILED))
    latest = {work[one.offset]: one for one in due if one not in taken}
    return WorkLeft(list(latest.values()), taken, len(attempts))
